import os
import shutil
from dataclasses import replace

import pytest
from test_saving import forged

from wasm_sandbox import AuditLog, Mount, Sandbox, Tool
from wasm_sandbox.cli.main import main
from wasm_sandbox.run import journal
from wasm_sandbox.system import copies
from wasm_sandbox.system.host_folder import HostFolder

THEN, LATER = 1_600_000_000, 1_700_000_000
LOOK = """
import os, sys
sys.path.insert(0, '/d')
import helper
def look():
    return [[os.stat(p).st_mtime, os.stat(p).st_ino] for p in ('/d/sub', '/d/sub/a', '/d/helper.py')]
f = open('/d/sub/a', 'rb', 0)
seen = [look(), sorted(os.listdir('/d/sub')), f.read(2).decode(), helper.N]
"""
OPEN = "import os; f = open('/d/sub/a', 'rb', 0); f.read(2)"


def dated(folder, seconds):
    for path in folder.rglob("*"):
        os.utime(path, (seconds, seconds))
    return folder


@pytest.fixture
def first(tmp_path):
    (tmp_path / "first/sub").mkdir(parents=True)
    (tmp_path / "first/sub/a").write_text("abcdef")
    (tmp_path / "first/sub/b").write_text("other")
    (tmp_path / "first/helper.py").write_text("N = 7")
    return dated(tmp_path / "first", THEN)


@pytest.fixture
def second(first):
    return dated(shutil.copytree(first, first.with_name("second")), LATER)


@pytest.fixture
def paid():
    return []


@pytest.fixture
def sandbox(paid):
    def pay(what: str):
        paid.append(what)

    with Sandbox(tools=[Tool(pay, needs_approval=True)]) as sandbox:
        yield sandbox


def after(sandbox, folder, *steps, mode="ro"):
    session = sandbox.session(mounts=[Mount(folder, "/d", mode)])
    for step in steps:
        result = session.run(step)
        assert result.status == ("paused" if "pay(" in step else "error" if "1 / 0" in step else "ok"), result.error
    return session


def moved(sandbox, session, folder, mode="ro"):
    return sandbox.load(session.save(compact=True), mounts=[Mount(folder, "/d", mode)])


@pytest.mark.parametrize("mode", ["ro", "overlay", "rw"])
@pytest.mark.parametrize("earlier", [(), ("import os; os.listdir('/d')",)])
def test_a_resume_on_a_copy_sees_the_recorded_times(sandbox, first, second, paid, mode, earlier):
    code = LOOK + "pay(repr(seen)); [look() == seen[0], [time for time, _ in seen[0]], f.read(2).decode()]"
    session = after(sandbox, first, *earlier, code, mode=mode)
    loaded = moved(sandbox, session, second, mode)
    shutil.rmtree(first)
    result = loaded.resume(True)
    assert (result.error, result.value) == (None, [True, [THEN] * 3, "cd"])
    assert paid == [session.pending[0].arguments["what"]]
    assert loaded.run("[f.read().decode(), os.stat('/d/sub/b').st_mtime]").value == ["ef", LATER]


CHANGES = {
    "read part": lambda sub: (sub / "a").write_text("Xbcdef"),
    "unread part": lambda sub: (sub / "a").write_text("abcdeX"),
    "size": lambda sub: (sub / "a").write_text("abcdefg"),
    "gone": lambda sub: (sub / "a").unlink(),
    "folder": lambda sub: ((sub / "a").unlink(), (sub / "a").mkdir()),
}
OTHER_CHANGES = {
    "listing": lambda sub: (sub / "c").touch(),
    "only looked at": lambda sub: (sub / "b").write_text("OTHER"),
    "module": lambda sub: (sub.parent / "helper.py").write_text("N = 8"),
}


@pytest.mark.parametrize("change", CHANGES | OTHER_CHANGES)
def test_a_copy_that_differs_crashes_before_the_call(sandbox, first, second, paid, change):
    session = after(sandbox, first, LOOK + "os.stat('/d/sub/b'); pay('')")
    (CHANGES | OTHER_CHANGES)[change](second / "sub")
    result = moved(sandbox, session, second).resume(True)
    assert (result.status, result.rolled_back, paid) == ("crashed", True, [])
    assert "has changed" in result.error


def test_each_pause_may_resume_on_another_copy(sandbox, first, second, paid):
    code = "f.read(1); pay('1'); t = os.stat('/d/sub/b').st_mtime; f.read(1); pay(str(t)); [t, f.read().decode()]"
    session = moved(sandbox, after(sandbox, first, OPEN, code), second)
    assert session.resume(True).status == "paused"
    assert moved(sandbox, session, first).resume(True).value == [LATER, "ef"]
    assert paid == ["1", f"{LATER}.0"]


def test_a_resumed_append_lands_on_the_copy(sandbox, first, second):
    session = after(sandbox, first, "open('/d/sub/a', 'ab', 0).write(b'!'); pay('')", mode="rw")
    assert moved(sandbox, session, second, "rw").resume(True).error is None
    assert [(folder / "sub/a").read_text() for folder in (first, second)] == ["abcdef", "abcdef!"]


@pytest.mark.parametrize("change", ["os.remove('/d/sub/b')", "open('/d/new', 'w').close()"])
def test_unsaved_changes_do_not_follow_a_resume_to_another_folder(sandbox, first, second, paid, change):
    session = after(sandbox, first, f"import os; {change}; 1 / 0", "pay('')", mode="rw")
    result = moved(sandbox, session, second, "rw").resume(True)
    assert (result.status, paid, (second / "sub/b").exists(), (second / "new").exists()) == ("crashed", [], True, False)
    assert "wait to be saved" in result.error
    assert moved(sandbox, session, first, "rw").resume(True).error is None


def test_a_runs_own_mount_may_move_too(sandbox, first, second):
    session, old, new = sandbox.session(), [Mount(first, "/d", "overlay")], [Mount(second, "/d", "overlay")]
    session.run(OPEN + "; open('/d/new', 'w').write('kept')", mounts=old)
    session.run("pay(''); f.read(2).decode()", mounts=old)
    loaded = sandbox.load(session.save(compact=True))
    assert loaded.resume(True, mounts=new).value == "cd"
    assert loaded.run("open('/d/new').read()", mounts=new).value == "kept"


def test_a_single_mounted_file(sandbox, first, second):
    code = "f.read(1); pay(str(os.stat('/d').st_mtime)); f.read().decode()"
    session = after(sandbox, first / "sub/a", "import os; f = open('/d', 'rb', 0)", code)
    assert moved(sandbox, session, second / "sub/a").resume(True).value == "bcdef"


def test_a_session_goes_on_with_a_copy(sandbox, first, second):
    change = """
import sqlite3
db = sqlite3.connect('file:/d/db?mode=ro', uri=True)
db.execute('select * from t').fetchall()
log = open('/d/sub/b', 'a'); log.write('1')
late = open('/d/late', 'ab', 0)
os.rename('/d/helper.py', '/d/renamed.py')"""
    after(
        sandbox,
        first,
        "import sqlite3; sqlite3.connect('/d/db').execute('create table t as select 5').close()",
        mode="rw",
    )
    (first / "late").write_text("late")
    for name in ("db", "late"):
        shutil.copy(first / name, second)
    loaded = moved(sandbox, after(sandbox, first, LOOK + change, mode="overlay"), second, "overlay")
    shutil.rmtree(first)
    assert loaded.run("f.read(1); os.abort()").rolled_back
    use = """
log.write('2'); log.flush(); late.write(b'!')
import renamed
[f.read(2).decode(), open('/d/sub/b').read(), open('/d/late').read(), renamed.N, db.execute('select * from t').fetchall()]"""
    result = loaded.run(use)
    assert (result.error, result.value) == (None, ["cd", "other12", "late!", 7, [[5]]])
    third = shutil.copytree(second, first)
    assert moved(sandbox, loaded, third, "overlay").run("open('/d/sub/a').close(); f.read().decode()").value == "ef"


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("use", ["f.read()", "os.path.exists('/d/sub/a'); f.read()"])
def test_an_open_file_is_never_read_from_a_copy_that_differs(sandbox, first, second, change, use):
    session = after(sandbox, first, OPEN)
    CHANGES[change](second / "sub")
    result = moved(sandbox, session, second).run(use)
    assert result.status == "error"
    assert "I/O error" in result.error or "No such file" in result.error


@pytest.mark.parametrize("look", ["", "os.stat('/d/sub/a'); "])
def test_a_journal_does_not_vouch_for_what_an_earlier_run_read(sandbox, first, second, paid, monkeypatch, look):
    monkeypatch.setattr(journal.Recorder, "record_contents", lambda *_: None)
    session = after(sandbox, first, OPEN, look + "f.read(2); pay(''); f.read()")
    CHANGES["read part"](second / "sub")
    assert (moved(sandbox, session, second).resume(True).status, paid) == ("crashed", [])


def test_a_copy_that_changes_after_the_replay_is_not_read_on(sandbox, first, second):
    session = after(sandbox, first, OPEN + "; pay(''); f.read()")
    pay = Tool(lambda what: CHANGES["unread part"](second / "sub") and None, name="pay", needs_approval=True)
    assert "I/O error" in moved(sandbox, session, second).resume(True, tools=[pay]).error


def test_an_open_file_is_hashed_once_on_each_host(sandbox, first, second, monkeypatch):
    hashed, digest = [], HostFolder.digest
    monkeypatch.setattr(HostFolder, "digest", lambda *arguments: hashed.append(arguments[1]) or digest(*arguments))
    loaded = moved(sandbox, after(sandbox, first, OPEN, "f.read(1)", "open('/d/sub/b').read()"), second)
    assert [loaded.run("f.read(1).decode()").value for _ in range(3)] == ["d", "e", "f"]
    assert hashed == [("sub", "a")] * 2


def test_a_file_too_large_to_hash(sandbox, first, second, monkeypatch):
    monkeypatch.setattr(copies, "MAX_HASHED_BYTES", 5)
    assert "I/O error" in moved(sandbox, after(sandbox, first, OPEN), second).run("f.read()").error
    loaded = moved(sandbox, after(sandbox, first, OPEN + "; pay('')"), second)
    assert loaded.resume(True).error is None
    assert loaded.run("f.read().decode()").value == "cdef"


@pytest.mark.parametrize("in_a_session", [False, True])
def test_an_audit_record_replays_on_a_copy(first, second, tmp_path, capsys, in_a_session):
    log, mounts = tmp_path / "audit.jsonl", [Mount(first, "/d")]
    with Sandbox(audit=AuditLog(log, full=True)) as sandbox:
        runner = sandbox.session() if in_a_session else sandbox
        runner.run(LOOK, mounts=mounts)
        result = runner.run(("" if in_a_session else LOOK) + "print(look(), f.read())", mounts=mounts)
    assert f"{THEN}" in result.stdout
    log.write_text(log.read_text().splitlines()[-1])
    command = ["replay", str(log), "--mount", f"{second}:/d"]
    assert (main(command), capsys.readouterr().out) == (0, result.stdout)
    CHANGES["unread part"](second / "sub")
    assert main(command) == 1


def test_a_journal_with_only_hashes_still_replays(sandbox, first, second, monkeypatch):
    def record_info(recorder, info):
        recorder.record_read(info.is_directory or (False, info.size, info.modified_ns, ()))
        return info

    with monkeypatch.context() as patch:
        patch.setattr(journal.Recorder, "record_info", record_info)
        patch.setattr(journal.Recorder, "record_place", lambda _, place: place)
        patch.setattr(journal.Recorder, "record_contents", lambda *_: None)
        session = after(sandbox, first, LOOK + "pay('1'); pay('2'); f.read().decode()")
    assert moved(sandbox, session, second).resume(True).status == "crashed"
    loaded = moved(sandbox, session, dated(second, THEN))
    assert (loaded.resume(True).status, loaded.resume(True).value) == ("paused", "cdef")


def rewritten(data, kind, change):
    entries, at = [], 0
    while at < len(data):
        found, number, size = journal._ENTRY.unpack_from(data, at)
        at += journal._ENTRY.size + size
        body = change(data[at - size : at]) if found == kind else data[at - size : at]
        entries.append(journal._ENTRY.pack(found, number, len(body)) + body)
    return b"".join(entries)


@pytest.mark.parametrize(
    ("kind", "change", "status"),
    [
        (journal.INFO, lambda body: b"", "crashed"),
        (journal.INFO, lambda body: body + b"\0", "crashed"),
        (journal.INFO, lambda body: b"\1" * (48 - len(body)), "crashed"),
        (journal.INFO, lambda body: b"\x7f" * len(body), "ok"),
        (journal.INFO, lambda body: b"\x80" * len(body), "ok"),
        (journal.PLACE, lambda body: b"\xff", "ok"),
        (journal.CONTENTS, lambda body: body * 2, "crashed"),
        (journal.CONTENTS, lambda body: body[1:], "crashed"),
    ],
)
def test_a_forged_journal(sandbox, first, second, kind, change, status):
    session = after(sandbox, first, OPEN + "; os.stat('/d/sub'), os.stat('/d/sub/a'); pay('')")
    snapshot = session._state.read()
    paused = snapshot.paused._replace(journal=rewritten(snapshot.paused.journal, kind, change))
    session._state.set_pause(replace(snapshot, paused=paused))
    loaded = moved(sandbox, session, second)
    assert loaded.resume(True).status == status
    assert moved(sandbox, loaded, first).run("open('/d/sub/a').read()").value == "abcdef"


@pytest.mark.parametrize("version", ["[]", "[1]", "[1,6,1]", f"[1,6,{10**40},1]", "[1,-6,1,1]"])
def test_a_forged_version(sandbox, first, second, version):
    blob, status = after(sandbox, first, OPEN).save(compact=True), (first / "sub/a").stat()
    real = f"[{status.st_ino},6,{status.st_mtime_ns},{status.st_ctime_ns}]"
    blob = forged(blob, lambda text: text.replace(" ", "").replace(real, version))
    session = sandbox.load(blob, mounts=[Mount(second, "/d")])
    assert "I/O error" in session.run("os.stat('/d/sub/a'); f.read()").error
