import asyncio
import gc
import threading

import pytest
from support import FOREVER, eventually, python

from wasm_sandbox import AuditLog, ClosedError, Limits, Mount, Sandbox, SetupError, Tool, UsageError
from wasm_sandbox.engine import checkpoint
from wasm_sandbox.engine import idle as warm

STATE = """
import sqlite3
numbers = (n * n for n in range(9)); next(numbers); next(numbers)
def counter():
    count = 10
    def step():
        nonlocal count; count += 1; return count
    return step
step = counter()
class Box: pass
box = Box(); box.items = [1]
open('a.txt', 'w').write('one\\ntwo\\nthree\\n'); file = open('a.txt', 'rb', 0); file.read(4)
database = sqlite3.connect('a.db'); database.execute('create table t (x)'); database.execute('insert into t values (7)')
None
"""
USE = """
box.items.append(2); database.execute('insert into t values (8)'); database.commit()
[next(numbers), step(), box.items, file.read(4), database.execute('select sum(x) from t').fetchone()[0]]
"""
USED = [4, 11, [1, 2], "two\n", 15]


@pytest.fixture
def session(sandbox):
    with sandbox.session() as session:
        assert session.run(STATE).error is None
        yield session


@pytest.mark.parametrize(
    ("code", "fields", "status"),
    [
        (FOREVER, {"timeout_ms": 200}, "timeout"),
        (FOREVER, {"limits": Limits(fuel=10**9)}, "out_of_fuel"),
        (
            "held = []\nwhile True: held.append(bytes(10**6))",
            {"limits": Limits(memory_bytes=40 << 20)},
            "out_of_memory",
        ),
        ("import os; os.abort()", {}, "crashed"),
        ("import os; os._exit(0)", {}, "error"),
        ("stop()\n" + FOREVER, {}, "cancelled"),
    ],
)
def test_a_limit_rolls_back_and_names_the_calls(session, code, fields, status):
    cancel = threading.Event()
    tools = [Tool(lambda: None, name="send"), Tool(lambda: cancel.set(), name="stop")]
    before = session.save(compact=True)
    result = session.run(
        f"{USE}\nopen('b', 'w').write('x'); send(); send()\n{code}", tools=tools, cancel=cancel, **fields
    )
    assert (result.status, result.files) == (status, {})
    assert result.exit_code == (1 if status == "error" else None)
    assert "rolled back" in result.error
    assert "did happen: send (2 times)" in result.error
    assert session.save(compact=True) == before
    assert session.run(USE).value == USED


def test_forks_are_independent(session):
    twin = session.fork()
    assert [each.run(USE).value for each in (twin, session)] == [USED, USED]
    draw = "import random, tempfile, uuid\n[random.random(), str(uuid.uuid4()), tempfile.mktemp()]"
    session.run(draw)
    assert not {*session.fork().run(draw).value} & {*session.run(draw).value}
    session.run("random.seed(1); random.random()")
    assert session.fork().run("random.random()").value == session.run("random.random()").value == 0.8474337369372327


@pytest.mark.parametrize("compact", [True, False])
def test_a_saved_session_goes_on_in_a_new_process(session, tmp_path, compact):
    (tmp_path / "blob").write_bytes(session.save(compact=compact))
    script = f"import wasm_sandbox; print(wasm_sandbox.Sandbox().load(open('blob', 'rb').read()).run({USE!r}).value)"
    assert python(script, cwd=tmp_path).stdout == f"{USED}\n"


def test_without_the_kernels_page_map(sandbox, monkeypatch):
    monkeypatch.setattr(checkpoint, "written_spans", lambda *_: None)
    session = sandbox.session()
    session.run(STATE + "large = b'x' * 30_000_000")
    assert session.fork().run(USE).value == USED
    assert session.fork().run("large.count(b'x')").value == 30_000_000


def test_it_works_like_a_notebook(sandbox):
    session = sandbox.session(tools=[Tool(lambda: 1, name="one")])
    assert session.run(
        "def f():\n    return 1 / 0\n__codeact_result = 1\nopen('a', 'w').write(input())", stdin="x\ny"
    ).files == {"a": b"x"}
    error = session.run("x = input(); one = 5; f()", stdin="z").error
    assert "return 1 / 0" in error
    assert "rolled back" not in error
    result = session.run("[x, one, tools.one()]")
    assert (result.value, result.explicit, result.files) == (["z", 5, 1], False, {})
    session.run(
        "import asyncio\nqueue = asyncio.Queue(); task = asyncio.create_task(queue.get()) if await asyncio.sleep(0, 1) else 0"
    )
    assert session.run("await queue.put(3); await task").value == 3
    assert session.run("1", language="js").status == "rejected"


def test_limits_apply_to_each_run_and_the_quota_to_all_files(sandbox):
    session = sandbox.session(limits=Limits(tool_calls=1, file_bytes=100), tools=[Tool(lambda: 1, name="one")])
    assert [session.run("one(); open('a', 'a').write('x' * 40)").status for _ in range(3)] == ["ok", "ok", "error"]


def test_clocks_never_go_back(sandbox):
    session = sandbox.session()
    readings = [
        session.run("import time; time.sleep(0.01); [time.time(), time.monotonic()]", seed=seed).value
        for seed in (None, 1, None)
    ]
    assert all(a < b < c for a, b, c in zip(*readings, strict=True))


def test_a_request_can_narrow_but_not_widen(sandbox):
    session = sandbox.session(user="a", tools=[Tool(lambda: 1, name=name) for name in "fg"], tool_names=["f"])
    assert "no tool named 'g'" in session.run("callTool('g')", tool_names=["f", "g"]).error
    assert "NameError" in session.run("f()", tool_names=[]).error
    with pytest.raises(UsageError, match="user"):
        session.run("", user="b")


def test_runs_take_turns(sandbox):
    async def main():
        async with sandbox.session() as session:
            await session.arun("import time; n = 0")
            runs = (session.arun("m = n; time.sleep(0.001); n = m + 1; n") for _ in range(30))
            return [result.value for result in await asyncio.gather(*runs)]

    assert asyncio.run(main()) == list(range(1, 31))


def test_closing_cancels_and_dropping_frees(sandbox):
    session, results = sandbox.session(), []
    thread = threading.Thread(
        target=lambda: results.append(session.run(f"print(1)\n{FOREVER}", on_output=lambda *_: session.close()))
    )
    thread.start()
    thread.join()
    assert results[0].status == "cancelled"
    with pytest.raises(ClosedError):
        session.run("1")
    sessions = [sandbox.session() for _ in range(warm.MAX_WARM_SESSIONS + 3)]
    assert [each.run("n = n0", inputs={"n0": n}).status for n, each in enumerate(sessions)] == ["ok"] * len(sessions)
    assert [each.run("n").value for each in sessions] == list(range(len(sessions)))
    keys = {each._state.warm.key for each in sessions}
    del sessions
    eventually(lambda: gc.collect() >= 0 and not keys & warm.warm_sessions.instances.keys())


def test_an_rw_mount_is_saved_at_each_ok_run_with_files_still_open(tmp_path):
    (tmp_path / "old").write_text("a")
    (tmp_path / "other").write_text("b")
    session = Sandbox().session(mounts=[Mount(tmp_path, "/data", "rw")])
    session.run(
        "import os, sqlite3; log = open('/data/old', 'a'); log.write('1'); db = sqlite3.connect('/data/db'); db.execute('create table t (x)'); os.listdir('/data')"
    )
    assert session.run("log.write('2'); os.mkdir('/data/d'); 1 / 0").status == "error"
    session.run("log.write('X'); log.flush(); os.abort()")
    assert (tmp_path / "old").read_text() == "a1"
    (tmp_path / "other").write_text("changed")
    result = session.run(
        "log.write('3'); db.execute('insert into t values (1)'); db.commit(); open('/data/other').read()"
    )
    assert (result.error, result.value, (tmp_path / "old").read_text()) == (None, "changed", "a123")
    assert session.run("os.remove('/data/other'); db.execute('select * from t').fetchall()").value == [[1]]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["d", "db", "old"]


def test_an_overlay_lasts_and_a_runs_own_mount_does_not(tmp_path):
    (tmp_path / "a").write_text("host")
    session = Sandbox().session(mounts=[Mount(tmp_path, "/over", "overlay")])
    session.run(
        "import os; os.rename('/over/a', '/over/b'); f = open('/once/a'); open('x', 'w')",
        mounts=[Mount(tmp_path, "/once")],
    )
    assert session.run("[os.listdir('/over'), open('/over/b').read(), os.path.exists('/once')]").value == [
        ["b"],
        "host",
        False,
    ]
    assert "OSError" in session.run("f.read()").error
    with pytest.raises(UsageError, match="exists"):
        session.run("", mounts=[Mount(tmp_path, "/work")])


def test_unsaved_changes_never_reach_another_folder(sandbox, tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "kept").touch()
    session = sandbox.session()
    session.run("import os; os.rename('/d/kept', '/d/moved'); 1 / 0", mounts=[Mount(tmp_path / "a", "/d", "rw")])
    assert session.run("os.listdir('/d')", mounts=[Mount(tmp_path / "b", "/d", "rw")]).value == ["kept"]


def test_hooks_that_come_back_to_their_session_do_not_hang(tmp_path, caplog):
    log = AuditLog(tmp_path / "log", redact=lambda record: record | {"pending": len(session.pending)})
    session = Sandbox(audit=log, tools=[Tool(lambda: session.run("1"), name="again")]).session()
    assert "UsageError" in session.run("again()").error
    assert "same session" in caplog.text


def test_a_run_leaves_the_c_stack_as_it_found_it(sandbox):
    session = sandbox.session()
    for _ in range(3):
        assert "IsADirectoryError" in session.run("import shutil; shutil.copyfile('/python/os.py', '/tmp')").error
        snapshot = session._state.read()
        assert snapshot.memory.globals == snapshot.guest.image.globals


def test_a_file_that_the_host_removes_right_after_a_run_is_gone_for_the_next(tmp_path):
    session = Sandbox().session(mounts=[Mount(tmp_path, "/data", "rw")])
    for _ in range(10):
        session.run("ballast = bytearray(b'x') * 20_000_000; open('/data/a', 'w').write('1')")
        (tmp_path / "a").unlink()
        assert session.run("open('/data/a').read()").exception.type == "FileNotFoundError"


def test_a_turn_is_not_lost_while_there_is_no_room_for_its_snapshot(sandbox, monkeypatch):
    def no_room(*_):
        raise OSError(12, "Cannot allocate memory")

    session = sandbox.session()
    with monkeypatch.context() as patch:
        patch.setattr("wasm_sandbox.engine.checkpoint._changes", no_room)
        assert session.run("n = 7").status == "ok"
        with pytest.raises(SetupError, match="no room"):
            session.run("n")
    assert session.run("n").value == 7


def test_a_session_with_no_room_to_grow_can_still_free_its_memory(sandbox):
    with sandbox.session(limits=Limits(memory_bytes=48 << 20)) as session:
        session.run("held = bytearray(60 << 20)", limits=Limits(memory_bytes=128 << 20))
        assert session.run("len(held)").value == 60 << 20
        assert session.run("x = [" + "'text', " * 50_000 + "]").status == "out_of_memory"
        assert session.run("del held").status == "ok"
        assert session.run("len(bytearray(30 << 20))").value == 30 << 20
