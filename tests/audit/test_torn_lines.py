"""A line that a kill or a full disk tears costs no record but its own."""

import fcntl
import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import python

from wasm_sandbox import AuditLog, Sandbox
from wasm_sandbox.audit import lines
from wasm_sandbox.cli.main import main

# The kernel writes as much of the second record as the limit on a file's size allows.
SHORT_WRITE = """
import os, resource, sys
from wasm_sandbox import Sandbox
log, ending = sys.argv[1:]
sandbox, unlimited, write = Sandbox(audit=log), resource.getrlimit(resource.RLIMIT_FSIZE), os.write
sandbox.run("'before'")
resource.setrlimit(resource.RLIMIT_FSIZE, (os.path.getsize(log) + 100, unlimited[1]))
if ending == "killed":
    os.write = lambda *arguments: (write(*arguments), os.kill(os.getpid(), 9))
sandbox.run("'torn'")
resource.setrlimit(resource.RLIMIT_FSIZE, unlimited)
sandbox.run("'after'")
"""


@pytest.fixture
def log(tmp_path):
    return tmp_path / "audit.jsonl"


def codes(log):
    """None stands for a line that is not JSON."""

    def code(line):
        try:
            return json.loads(line)["code"]
        except ValueError:
            return None

    return [code(line) for line in log.read_bytes().splitlines()]


def test_the_record_after_a_short_write_is_whole(log):
    assert "could not be written" in python(SHORT_WRITE, log, "goes on").stderr
    assert codes(log) == ["'before'", None, "'after'"]


def test_another_process_s_record_after_a_kill_is_whole(log):
    sandbox = Sandbox(audit=log)
    assert python(SHORT_WRITE, log, "killed").returncode == -signal.SIGKILL
    sandbox.run("'after'")
    assert codes(log) == ["'before'", None, "'after'"]


def test_a_record_that_lacks_only_its_line_end_is_kept(log):
    log.write_text('{"code": "before"}')
    Sandbox(audit=log).run("1")
    assert codes(log) == ["before", "1"]


def test_a_writer_that_hangs_with_the_lock_costs_no_record(log, monkeypatch):
    monkeypatch.setattr(lines, "_LOCK_WAIT_SECONDS", 0.01)
    with log.open("ab", 0) as other:
        fcntl.flock(other, fcntl.LOCK_EX)
        other.write(b'{"format":1,')
        Sandbox(audit=log).run("1")
    assert codes(log) == [None, "1"]


def test_processes_that_share_a_log_write_each_record_once_and_no_blank_line(log):
    script = """
        import sys
        from wasm_sandbox import Sandbox
        sandbox = Sandbox(audit=sys.argv[1])
        list(sandbox.run_many(f"{sys.argv[2]}, {n} #" + "x" * 30_000 for n in range(25)))"""
    log.write_text('{"format":1,')
    with ThreadPoolExecutor() as pool:
        assert [ended.stderr for ended in pool.map(lambda name: python(script, log, name), range(3))] == [""] * 3
    torn, *whole = codes(log)
    assert (torn, len(whole), len(set(whole) - {None})) == (None, 75, 75)


def test_a_pipe_can_be_the_log(log):
    os.mkfifo(log)
    with open(os.open(log, os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        Sandbox(audit=log).run("1")
        assert json.loads(pipe.readline())["code"] == "1"


def test_replay_finds_what_a_torn_line_swallowed_and_says_what_is_lost(log, capsys):
    def replay(content, *options):
        log.write_bytes(content)
        return main(["replay", str(log), *options]), *capsys.readouterr()

    sandbox = Sandbox(audit=AuditLog(log, full=True))
    sandbox.run("1"), sandbox.run("2")
    first, second = log.read_bytes().splitlines(keepends=True)
    first_id = json.loads(first)["id"]
    # As the first release left them.
    for cut in (1, 12, 200, -1):
        code, output, message = replay(first[:cut] + second)
        assert (code, output, "line 1 of" in message, "earlier one" in message) == (0, "2\n", True, False)
    assert replay(first[:-1] + second, "--id", first_id)[:2] == (0, "1\n")
    assert "is torn, so it cannot be replayed" in replay(first[:200] + second, "--id", first_id)[2]
    assert f"replays an earlier one, '{first_id}'" in replay(first + second[:200])[2]
