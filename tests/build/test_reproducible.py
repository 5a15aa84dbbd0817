"""Images and layers that are made twice are equal. test_build.py compares two builds, and .ci/run two installs."""

import json

from support import python

from wasm_sandbox import Sandbox
from wasm_sandbox.engine import cache
from wasm_sandbox.guests.packages import resolve

SAVE = """
    import json, sys, pathlib, wasm_sandbox
    sandbox = wasm_sandbox.Sandbox(**json.loads(sys.argv[1]))
    for language, code in {"python": "kept = 42", "javascript": "let kept = 42"}.items():
        session = sandbox.session(language=language)
        assert session.run(code).is_success
        pathlib.Path(language).write_bytes(session.save(compact=True))"""


def test_a_compact_blob_opens_with_another_cache(tmp_path):
    options = {"packages": ["python-dateutil"], "preload": ["dateutil.parser"]}
    with Sandbox(**options) as sandbox:
        assert sandbox.run("1").is_success
        # Only to save the time of compiling.
        (other := tmp_path / "cache").mkdir(0o700)
        for entry in cache.folder().glob("module-*.entry"):
            (other / entry.name).symlink_to(entry)
        env = {"WASM_SANDBOX_CACHE": str(other), "TZ": "Asia/Tokyo", "PYTHONHASHSEED": "random"}
        finished = python(SAVE, json.dumps(options), cwd=tmp_path, env=env)
        assert finished.returncode == 0, finished.stderr
        assert len(list(other.glob("image-*.entry"))) == 3
        for language in ("python", "javascript"):
            assert sandbox.load((tmp_path / language).read_bytes()).run("kept").value == 42


def install(folder, tag, extra):
    files = {
        "fruit/__init__.py": "",
        f"fruit/fast.cpython-{tag}-x86_64-linux-gnu.so": tag,
        f"fruit/__pycache__/__init__.cpython-{tag}.pyc": tag,
        "fruit-1.dist-info/METADATA": "Name: fruit\nVersion: 1\n",
        "fruit-1.dist-info/WHEEL": f"Tag: cp{tag}",
        **{f"fruit-1.dist-info/{name}": content for name, content in extra.items()},
    }
    rows = [f"{name},sha256={content.encode().hex()},{len(content)}" for name, content in files.items()]
    rows += [f"../../bin/fruit,sha256={tag},9", "fruit-1.dist-info/RECORD,,"]
    files["fruit-1.dist-info/RECORD"] = "\r\n".join(rows) if "REQUESTED" in extra else "\n".join(reversed(rows))
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode())
    return folder


def test_a_package_is_the_same_however_it_was_installed(tmp_path):
    first = install(tmp_path / "a", "311", {"INSTALLER": "pip", "REQUESTED": "", "direct_url.json": "{}"})
    second = install(tmp_path / "b", "313", {"INSTALLER": "uv", "uv_cache.json": "{}"})
    files = resolve([first]).read()
    assert files == resolve([second]).read()
    listed = [row.partition(b",")[0] for row in files["fruit-1.dist-info/RECORD"].splitlines()]
    assert listed == [b"fruit-1.dist-info/METADATA", b"fruit-1.dist-info/RECORD", b"fruit/__init__.py"]
    (second / "fruit/__init__.py").write_text("changed = True")
    assert files != resolve([second]).read()
