import json
import shutil
import zlib

import pytest
from support import ROOT, python
from test_sessions import STATE, USE, USED

from wasm_sandbox import Limits, LoadError, Mount, Sandbox, Tool
from wasm_sandbox._util import envelope
from wasm_sandbox.sessions.blob import FORMAT, MAGIC


def saved(code="import os; os.listdir()", **fields):
    session = Sandbox().session(**fields)
    assert session.run(code).error is None
    return session.save(compact=True)


def forged(blob, change):
    """With a valid checksum, which anyone can make."""
    label, header, *rest = map(bytes, envelope.unseal(blob, MAGIC, FORMAT, None, "blob"))
    text = zlib.decompress(header).decode()
    changed = change(text)
    assert changed != text
    return envelope.seal(MAGIC, FORMAT, [label, zlib.compress(changed.encode()), *rest], None)


@pytest.mark.slow
def test_a_blob_of_one_build_loads_whole_under_a_second(sandbox, tmp_path):
    for package in ("python_wasm", "wasm_sandbox"):
        shutil.copytree(ROOT / package, tmp_path / package, ignore=shutil.ignore_patterns("_built*"))
    # Equal sources would give the same guest. These change its module and its library.
    (tmp_path / "python_wasm/build/profile.txt").write_text("")
    with (tmp_path / "python_wasm/build/apps/boot.py").open("a") as file:
        file.write("# changed\n")
    (tmp_path / "mine.py").write_text("ANSWER = 42")
    script = f"""
        import wasm_sandbox
        session = wasm_sandbox.Sandbox(packages=["mine.py"], tools=[wasm_sandbox.Tool(print, name="pay", schema={{}}, needs_approval=True)]).session()
        session.run({STATE!r} + "names = {{'a', 'b', 'c'}}")
        session.run("paid = pay()")
        for name, options in dict(plain={{}}, signed={{"key": "k"}}, compact={{"compact": True}}).items():
            open(name, "wb").write(session.save(**options))"""
    finished = python(
        script, cwd=tmp_path, env={"PYTHONPATH": str(tmp_path), "WASM_SANDBOX_CACHE": str(tmp_path / "cache")}
    )
    assert "building the guest" in finished.stderr
    for name in ("python_wasm", "cache"):
        shutil.rmtree(tmp_path / name)
    plain, signed, compact = ((tmp_path / name).read_bytes() for name in ("plain", "signed", "compact"))
    with pytest.raises(LoadError, match="trusted=True"):
        sandbox.load(plain)
    with pytest.raises(LoadError, match=r"another build.*compact"):
        sandbox.load(compact, trusted=True)
    tools = [Tool(lambda: 5, name="pay", needs_approval=True)]
    for session in (sandbox.load(plain, trusted=True, tools=tools), sandbox.load(signed, key="k", tools=tools)):
        assert session.resume(True).error is None
        again = sandbox.load(session.save(), trusted=True)
        assert again.run(USE).value == USED
        assert again.run("import mine, tomllib\n[paid, 'a' in names, mine.ANSWER, tomllib.loads('a=1')]").value == [
            5,
            True,
            42,
            {"a": 1},
        ]


def test_a_session_that_never_ran(sandbox):
    assert sandbox.load(sandbox.session().save(compact=True)).run("1").value == 1


def test_signatures(sandbox):
    session = sandbox.session()
    signed, plain = session.save(compact=True, key=b"k"), session.save(compact=True)
    assert sandbox.load(signed, key="k").run("1").value == 1
    for blob, key, reason in (
        (signed, None, "Pass its key"),
        (signed, "x", "key is wrong"),
        (plain, "k", "not signed"),
    ):
        with pytest.raises(LoadError, match=reason):
            sandbox.load(blob, key=key)


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda blob: b"", "not a saved session"),
        (lambda blob: blob[:-1], "damaged"),
        (lambda blob: blob[:999] + bytes([blob[999] ^ 1]) + blob[1000:], "damaged"),
        (lambda blob: blob[:8] + b"\2" + blob[9:], "newer"),
        (lambda blob: forged(blob, lambda text: text.replace('"tmp"', '".."')), "damaged"),
        (lambda blob: forged(blob, lambda text: " " * 10**8), "too large"),
    ],
)
def test_a_damaged_blob(sandbox, damage, reason):
    with pytest.raises(LoadError, match=reason):
        sandbox.load(damage(saved()))


@pytest.mark.parametrize(
    ("code", "limits"),
    [
        ("x = bytes(50_000_000)", Limits(memory_bytes=40 << 20)),
        ("open('a', 'w').write('x' * 2000)", Limits(file_bytes=1000)),
        ("x = [open(str(n), 'w') for n in range(9)]", Limits(open_files=4)),
    ],
)
def test_a_blob_over_the_loaders_limits(sandbox, code, limits):
    with pytest.raises(LoadError, match="limit"):
        sandbox.load(saved(code), limits=limits)


def test_a_blob_carries_no_authority(sandbox, tmp_path):
    (tmp_path / "a").write_text("secret")
    blob = saved(
        "kept = peek; f = open('/data/a')",
        user="a",
        tools=[Tool(lambda: 1, name="peek")],
        mounts=[Mount(tmp_path, "/data")],
    )
    assert str(tmp_path).encode() not in blob
    for user in (None, "b"):
        with pytest.raises(LoadError, match="another user"):
            sandbox.load(blob, user=user)
    session = sandbox.load(blob, user="a")
    assert "no tool named" in session.run("kept()").error
    assert "OSError" in session.run("f.read()").error
    assert sandbox.load(blob, user="a", mounts=[Mount(tmp_path, "/data")]).run("f.read()").value == "secret"


def test_a_forged_blob_cannot_reach_beside_a_mounted_file(sandbox, tmp_path):
    for name in ("shown", "beside"):
        (tmp_path / name).write_text(name)
    mounts = [Mount(tmp_path / "shown", "/data/f", "rw")]

    def redirect(text):
        header = json.loads(text)
        node = next(node for node in header[1][0] if node[1] == "f")
        node[9] = node[12] = ["/data/f", ["beside"]]
        header[1][1].append([node[9], False])
        return json.dumps(header)

    session = sandbox.load(forged(saved(mounts=mounts), redirect), mounts=mounts)
    assert session.run("open('/data/f').read()").value != "beside"
    session.run("1")
    assert [(tmp_path / name).read_text() for name in ("shown", "beside")] == ["shown", "beside"]
