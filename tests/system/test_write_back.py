"""Saving an `rw` mount keeps to the run's time, and says truly what was saved."""

import errno
import os
import signal
import threading
import time

import pytest
from replicas import workers
from support import python

from wasm_sandbox import AuditLog, Mount, ProcessExecutor, Sandbox
from wasm_sandbox.cli.main import main
from wasm_sandbox.remote.client import relayed
from wasm_sandbox.run import write_back
from wasm_sandbox.sessions import difference
from wasm_sandbox.system import commit

DEEP = "/".join("d" * 58)
CHANGES = {
    "folders": ("mkdir", "for n in range(20): os.makedirs(f'new/{n}')"),
    "files": ("fchmod", "for n in range(20): open(f'old/{n}', 'w').close()"),
    "removals": ("access", "shutil.rmtree('old')"),
    "a move": ("link", "os.renames('old', 'a/b')"),
}


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data" / "old").mkdir(parents=True)
    for n in range(20):
        (tmp_path / "data" / "old" / str(n)).write_text(str(n))
    return tmp_path / "data"


def tree(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_text() for path in folder.rglob("*")}


def run(runner, data, code, **fields):
    return runner.run(f"import os, shutil\nos.chdir('/m')\n{code}", mounts=[Mount(data, "/m", "rw")], **fields)


def after_each(monkeypatch, name, then):
    """Gives the list of the calls of that function of `os`."""
    native, calls = getattr(os, name), []

    def watched(*arguments, **options):
        answer = native(*arguments, **options)
        calls.append(arguments)
        then()
        return answer

    monkeypatch.setattr(os, name, watched)
    return calls


@pytest.mark.parametrize("in_session", [False, True])
@pytest.mark.parametrize("change", CHANGES)
def test_a_cancel_during_staging_stops_it_and_changes_nothing(sandbox, data, monkeypatch, change, in_session):
    before, cancel, (step, code) = tree(data), threading.Event(), CHANGES[change]
    runner = sandbox.session() if in_session else sandbox
    calls = after_each(monkeypatch, step, cancel.set)
    result = run(runner, data, code, cancel=cancel)
    assert (result.status, len(calls), tree(data)) == ("cancelled", 1, before)
    assert "none was saved" in result.error
    assert (run(runner, data, "").status, tree(data)) == ("ok", before)


def test_the_time_limit_stops_the_making_of_folders(sandbox, data, monkeypatch):
    before, calls = tree(data), after_each(monkeypatch, "mkdir", lambda: time.sleep(0.2))
    result = run(sandbox, data, CHANGES["folders"][1], timeout_ms=1000)
    assert (result.status, tree(data)) == ("timeout", before)
    assert len(calls) <= 6


def test_a_landing_that_cannot_finish_in_time_is_not_begun(sandbox, data, monkeypatch):
    before = tree(data)
    monkeypatch.setattr(commit, "_LEAST_STEP_SECONDS", 10)
    result = run(sandbox, data, "shutil.rmtree('old')")
    assert (result.status, tree(data)) == ("timeout", before)
    assert "none was saved: that did not fit in the time limit of 30 s" in result.error
    assert run(sandbox, data, "os.remove('old/1')").status == "ok"


@pytest.mark.parametrize(("overtime", "status", "saved"), [(600, "ok", 20), (0, "cancelled", 1)])
def test_a_stop_during_landing_lets_it_finish_or_says_that_it_did_not(
    sandbox, data, monkeypatch, overtime, status, saved
):
    cancel = threading.Event()
    monkeypatch.setattr(write_back, "LANDING_SECONDS", overtime)
    monkeypatch.setattr(write_back, "CLEAN_UP_SECONDS", 600)
    after_each(monkeypatch, "replace", cancel.set)
    result = run(sandbox, data, CHANGES["files"][1], cancel=cancel)
    contents = [path.read_text() for path in (data / "old").iterdir()]
    assert (result.status, contents.count(""), len(contents), os.listdir(data)) == (status, saved, 20, ["old"])
    assert ("only some were saved" in (result.error or "")) == (saved < 20)


def test_a_clean_up_that_runs_out_of_time_is_finished_by_the_next_run(sandbox, data, monkeypatch):
    before, cancel = tree(data), threading.Event()
    monkeypatch.setattr(write_back, "CLEAN_UP_SECONDS", 0)
    after_each(monkeypatch, "fchmod", cancel.set)
    assert run(sandbox, data, CHANGES["files"][1], cancel=cancel).status == "cancelled"
    assert tree(data) != before
    assert (run(sandbox, data, "").status, tree(data)) == ("ok", before)


def test_a_large_landing_frees_nothing_so_a_slow_disk_cannot_leave_it_half_done(sandbox, data, monkeypatch):
    (data / "gone" / "in").mkdir(parents=True)
    (data / "kept").mkdir()
    (data / "kept" / "link").symlink_to("nowhere")
    for n in range(20):
        (data / "gone" / "in" / str(n)).touch()
    cancel = threading.Event()
    monkeypatch.setattr(write_back, "LANDING_SECONDS", 0)
    monkeypatch.setattr(write_back, "CLEAN_UP_SECONDS", 0)
    after_each(monkeypatch, "unlink", cancel.set), after_each(monkeypatch, "rmdir", cancel.set)
    with (data / "old" / "19").open() as replaced:
        code = f"shutil.rmtree('gone'); os.rmdir('kept')\n{CHANGES['files'][1]}"
        assert run(sandbox, data, code, cancel=cancel).status == "ok"
        assert (os.fstat(replaced.fileno()).st_nlink, (data / "gone").exists()) == (1, False)
    assert run(sandbox, data, "os.listdir()").value == ["kept", "old"]
    assert tree(data) == {"kept": False, "kept/link": False, "old": False} | {f"old/{n}": "" for n in range(20)}


def test_a_deep_tree_takes_few_opens_and_one_rename(sandbox, data, monkeypatch):
    opens, renames = after_each(monkeypatch, "open", tuple), after_each(monkeypatch, "replace", tuple)
    monkeypatch.setattr(os, "supports_dir_fd", {os.open})
    code = f"for n in range(100): os.makedirs(f'a/{{n}}')\nos.makedirs('{DEEP}'); os.rename('a', '{DEEP}/a')"
    assert run(sandbox, data, code).status == "ok"
    assert (len(os.listdir(data / DEEP / "a")), len(renames)) == (100, 1)
    assert len(opens) < 2000


def test_a_worker_saves_all_of_a_deep_tree_or_none(data):
    before = tree(data)
    code = f"for n in range(2000): os.makedirs(f'a/{{n}}')\nos.makedirs('{DEEP}'); os.rename('a', '{DEEP}/a')"
    with ProcessExecutor() as executor:
        result = run(executor, data, code, timeout_ms=1000)
    added = len(tree(data)) - len(before)
    assert (result.status, added) in (("ok", 2059), ("timeout", 0))


def test_a_folder_that_another_run_makes_meanwhile_gets_the_files_of_both(sandbox, data, monkeypatch):
    def other_run():
        monkeypatch.undo()
        assert run(Sandbox(), data, "os.makedirs('out/in'); open('out/in/theirs', 'w').close()").status == "ok"

    after_each(monkeypatch, "mkdir", other_run)
    assert run(sandbox, data, "os.makedirs('out/in'); open('out/in/ours', 'w').close()").status == "ok"
    assert (sorted(os.listdir(data)), sorted(os.listdir(data / "out/in"))) == (["old", "out"], ["ours", "theirs"])


def test_moving_a_file_onto_another_name_of_itself_leaves_nothing_behind(sandbox, data):
    os.link(data / "old" / "1", data / "twin")
    assert run(sandbox, data, "os.replace('old/1', 'twin')").status == "ok"
    assert (sorted(os.listdir(data)), (data / "old" / "1").exists()) == (["old", "twin"], False)


def test_a_failure_in_the_middle_of_a_swap_loses_neither_file(sandbox, data, monkeypatch):
    def fail_once_one_has_landed():
        if (data / "old" / "1").read_text() == (data / "old" / "2").read_text():
            monkeypatch.undo()
            raise OSError(errno.EIO, "the disk failed")

    after_each(monkeypatch, "replace", fail_once_one_has_landed)
    result = run(sandbox, data, "os.rename('old/1', 't'); os.rename('old/2', 'old/1'); os.rename('t', 'old/2')")
    assert "only some were saved: the disk failed" in result.error
    assert {path.read_text() for path in (data / "old").glob("[!.]*")} == set(map(str, range(20)))


def test_a_short_write_during_staging_changes_nothing(data):
    before = tree(data)
    script = """
        import resource, sys
        from wasm_sandbox import Mount, Sandbox
        sandbox = Sandbox(mounts=[Mount(sys.argv[1], "/m", "rw")])
        sandbox.run("1")
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        print(sandbox.run("import os; os.remove('/m/old/1'); open('/m/old/2', 'w').write('x' * 2000)").error)"""
    assert "none was saved: File too large" in python(script, data).stdout
    assert tree(data) == before


def test_a_run_that_moved_a_folder_replays(data, tmp_path):
    log = tmp_path / "audit.jsonl"
    assert run(Sandbox(audit=AuditLog(log, full=True)), data, "os.rename('old', 'new')").status == "ok"
    (data / "new").rename(data / "old")
    assert main(["replay", str(log), "--mount", f"{data}:/m"]) == 0


@pytest.mark.parametrize("in_session", [False, True])
@pytest.mark.parametrize(
    ("fate", "status", "mode"),
    [("SIGKILL", "crashed", "rw"), ("SIGSTOP", "cancelled", "rw"), ("SIGKILL", "crashed", "overlay")],
)
def test_a_run_that_loses_its_worker_says_that_it_may_have_saved(data, monkeypatch, fate, status, mode, in_session):
    monkeypatch.setattr(relayed, "GRACE_SECONDS", 0.1)
    cancel = threading.Event()

    def lose_worker() -> None:
        os.kill(*workers(), signal.Signals[fate])
        if status == "cancelled":
            cancel.set()

    with ProcessExecutor(workers=1, tools=[lose_worker], mounts=[Mount(data, "/m", mode)]) as executor:
        result = (executor.session() if in_session else executor).run("lose_worker()", cancel=cancel)
    assert (result.status, "mounted files may be saved" in result.error) == (status, mode == "rw")


def test_a_cancel_after_a_worker_has_saved_does_not_roll_its_session_back(data, monkeypatch):
    cancel, apply = threading.Event(), difference.apply

    def cancel_and_apply(*arguments):
        cancel.set()
        time.sleep(0.3)
        return apply(*arguments)

    monkeypatch.setattr(relayed, "GRACE_SECONDS", 60)
    monkeypatch.setattr(difference, "apply", cancel_and_apply)
    with ProcessExecutor(workers=1) as executor:
        session = executor.session()
        result = run(session, data, "shutil.rmtree('old'); kept = 1", cancel=cancel)
        assert (result.status, tree(data), session.run("kept").value) == ("ok", {}, 1)


def test_code_that_ends_the_interpreter_is_saved_only_where_that_is_ok(sandbox, data):
    before, code = tree(data), "shutil.rmtree('old'); os._exit(0)"
    result = run(sandbox.session(), data, code)
    assert (result.status, result.rolled_back, tree(data)) == ("error", True, before)
    assert (run(sandbox, data, code).status, tree(data)) == ("ok", {})
