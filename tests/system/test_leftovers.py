"""What a process leaves behind when it is killed is never shown to a guest, and is removed."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest
from support import environment, python

from wasm_sandbox import Mount
from wasm_sandbox.system import leftovers

OLD_NAME = ".wasm-sandbox-0123456789abcdef"
WRITE = "os.makedirs('new/in'); [open(path, 'w').write('new') for path in ('a', 'sub/b', 'sub/c', 'new/in/d')]"
LIST = "import os; sorted(f'{top}/{name}'[3:] for top, folders, files in os.walk('/m') for name in folders + files)"
# Saves what the code changes, and waits for a line of input before one of its renames.
WRITER = """
import os, sys
from wasm_sandbox import Mount, Sandbox
folder, code, renames_first = sys.argv[1:]
native, done = os.replace, []
def replace(*paths, **options):
    if options and len(done) == int(renames_first):
        print("waiting", flush=True)
        input()
    done.append(native(*paths, **options))
os.replace = replace
print(Sandbox().run(f"import os; os.chdir('/m'); {code}", mounts=[Mount(folder, "/m", "rw")]).status)
"""


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data" / "sub").mkdir(parents=True)
    (tmp_path / "data" / "a").write_text("one")
    (tmp_path / "data" / "sub" / "b").write_text("two")
    return tmp_path / "data"


def tree(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_text() for path in folder.rglob("*")}


def waiting_writer(data, code, renames_first=0):
    command = [sys.executable, "-c", WRITER, str(data), code, str(renames_first)]
    writer = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment())
    assert writer.stdout.readline() == "waiting\n"
    return writer


def kill_while_saving(data, code, renames_first=0):
    with waiting_writer(data, code, renames_first) as writer:
        writer.kill()
        assert writer.wait() == -signal.SIGKILL


def test_after_a_kill_no_guest_sees_the_staging_and_the_next_rw_run_removes_it(value, data, caplog):
    before = tree(data)
    kill_while_saving(data, WRITE)
    left = tree(data)
    staged = [f"/m/{path}" for path in left.keys() - before.keys()]
    assert len(staged) >= 4
    for mode in ("ro", "overlay"):
        mounts = [Mount(data, "/m", mode)]
        assert value(LIST, mounts=mounts) == sorted(before)
        assert not value(f"import os; any(map(os.path.lexists, {staged}))", mounts=mounts)
    assert tree(data) == left
    value("1", mounts=[Mount(data, "/m", "rw")])
    assert tree(data) == before
    assert "may have saved only a part" in caplog.text


def test_a_file_that_a_killed_run_was_moving_can_be_appended_to(value, data):
    kill_while_saving(data, "os.rename('sub', 'moved')")
    value("open('/m/sub/b', 'a').write('!')", mounts=[Mount(data, "/m", "rw")])
    assert tree(data) == {"a": "one", "sub": False, "sub/b": "two!"}


def test_the_staging_of_a_live_process_is_hidden_and_left_alone(value, data, monkeypatch):
    before = tree(data)
    with waiting_writer(data, WRITE) as writer:
        staged = tree(data)
        assert value(LIST, mounts=[Mount(data / "sub", "/m", "rw")]) == ["b"]
        monkeypatch.setattr(leftovers, "ABANDONED_SECONDS", -10)
        assert value(LIST, mounts=[Mount(data, "/m", "rw")]) == sorted(before)
        assert value(LIST, mounts=[Mount(data.parent, "/m", "rw")]) == ["data", "data/a", "data/sub", "data/sub/b"]
        assert tree(data) == staged
        assert writer.communicate("\n")[0] == "ok\n"
    assert [path for path, text in sorted(tree(data).items()) if text] == ["a", "new/in/d", "sub/b", "sub/c"]


def test_a_kill_in_the_middle_of_a_swap_loses_neither_file(value, data):
    kill_while_saving(data, "os.rename('a', 't'); os.rename('sub/b', 'a'); os.rename('t', 'sub/b')", renames_first=3)
    assert (data / "a").read_text() == (data / "sub" / "b").read_text()
    value("1", mounts=[Mount(data, "/m", "rw")])
    assert {path.read_text() for path in data.rglob("[!.]*") if path.is_file()} == {"one", "two"}
    assert not list(data.rglob(".*"))


def test_staging_whose_ledger_is_gone_is_removed_by_age(value, data, monkeypatch):
    before = tree(data)
    kill_while_saving(data, WRITE)
    next(data.glob("*.lock")).unlink()
    monkeypatch.setattr(leftovers, "ABANDONED_SECONDS", -10)
    value(LIST, mounts=[Mount(data, "/m", "rw")])
    assert tree(data) == before


def leave_old(path):
    path.write_text("staged")
    os.utime(path, (time.time() - 7200,) * 2)


def test_the_first_releases_leftovers_are_removed_once_old_and_a_users_files_never(value, data):
    users = [".wasm-sandbox-notes", OLD_NAME + ".txt", OLD_NAME[:-1]]
    for name in (*users, OLD_NAME, f"sub/{OLD_NAME}"):
        leave_old(data / name)
    just_written, just_moved = data / (OLD_NAME[:-1] + "0"), data / (OLD_NAME[:-1] + "1")
    just_written.touch()
    os.link(data / users[0], just_moved)
    shown = sorted([*users, "a", "sub", "sub/b"])
    assert value(LIST, mounts=[Mount(data, "/m", "rw")]) == shown
    assert sorted(tree(data)) == sorted([*shown, just_written.name, just_moved.name])


@pytest.mark.parametrize("code", ["shutil.rmtree('/m/sub')", "os.rename('/m/sub', '/m/moved')"])
def test_a_leftover_does_not_keep_its_folder_in_place(value, data, code):
    leave_old(data / "sub" / OLD_NAME)
    value(f"import os, shutil; {code}", mounts=[Mount(data, "/m", "rw")])
    assert not (data / "sub").exists()


@pytest.mark.parametrize(
    "code",
    [
        f"open('/m/{OLD_NAME}', 'w')",
        f"os.mkdir('/m/sub/{OLD_NAME}-1')",
        f"os.mkdir('t'); open('t/{OLD_NAME}.lock', 'w').close(); os.rename('t', '/m/t')",
    ],
)
def test_a_guest_cannot_save_under_a_name_that_would_be_hidden(sandbox, data, code):
    before = tree(data)
    assert sandbox.run(f"import os; {code}", mounts=[Mount(data, "/m", "rw")]).status == "error"
    assert tree(data) == before


def test_a_damaged_ledger_leads_nowhere_else(value, data):
    before, outside = tree(data), data.parent / f"{OLD_NAME}-1"
    outside.touch()
    (data / "link").symlink_to(data.parent)
    lines = [[".."], [str(data.parent)], ["link"], ["a"], ["missing"], ["\0"], ["\ud800"], [1], "sub"]
    (data / f"{OLD_NAME}.lock").write_text("\n".join(map(json.dumps, lines)) + '\n["su')
    value("1", mounts=[Mount(data, "/m", "rw")])
    (data / "link").unlink()
    assert (outside.exists(), tree(data)) == (True, before)


def test_a_cache_entry_that_a_killed_process_half_wrote_is_removed(tmp_path):
    script = """
        import os, sys
        from wasm_sandbox.engine import cache
        if sys.argv[1] == "killed": os.replace = lambda *_: os.kill(os.getpid(), 9)
        cache.fetch("kind", "key", lambda: b"content")"""
    for ending, partial_files in (("killed", 1), ("whole", 0)):
        python(script, ending, env={"WASM_SANDBOX_CACHE": str(tmp_path / "cache")})
        assert len(list((tmp_path / "cache").glob("*.partial"))) == partial_files


def test_a_killed_process_s_scratch_folder_is_removed_and_a_live_one_s_is_not(tmp_path):
    script = """
        import os, sys, support
        from wasm_sandbox._util.scratch import scratch_folder
        with scratch_folder() as folder:
            (folder / "work").touch()
            if sys.argv[1] == "killed": os.kill(os.getpid(), 9)
            assert support.python("from wasm_sandbox._util import scratch\\nwith scratch.scratch_folder(): pass").returncode == 0
            print(os.listdir(folder), len(os.listdir(folder.parent)))"""
    python(script, "killed", env={"TMPDIR": str(tmp_path)})
    assert len(os.listdir(tmp_path)) == 1
    assert (python(script, "live", env={"TMPDIR": str(tmp_path)}).stdout, os.listdir(tmp_path)) == ("['work'] 1\n", [])
