"""Real processes that share a store, and die or stall in it."""

import os
import random
import signal
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from stores import hear, numbers, ok, tell
from support import eventually

from wasm_sandbox import StoreError, Tool, UsageError

# It forks a child for each life, which is much quicker than starting Python. Turn n is a run if n is odd, and an upload if not.
WORKER = """
import warnings
from wasm_sandbox.sessions.store.database import Database
warnings.simplefilter("ignore", DeprecationWarning)
store = SessionStore(sys.argv[1], lease=0.1, history=3)
sandbox = Sandbox(store=store)
sandbox.run("1")

def die_at_commit(count, is_after):
    commit, left = Database._commit, [count]
    def fatal(self, connection, mode):
        left[0] -= mode == "write"
        if left[0] or is_after:
            commit(self, connection, mode)
        if not left[0]:
            os.kill(os.getpid(), 9)
    Database._commit = fatal

def work():
    chat = sandbox.session(id="chat")
    while True:
        if (n := chat.history()[-1].turn + 1) % 2:
            assert chat.run(f"n = {n}; big = str(n) * 50_000; open('ran', 'w').write(big)").status == "ok"
        else:
            chat.files.write("sent", str(n) * 100_000)
        say(n)
        store.delete("copy")
        chat.fork(id="copy")

for line in sys.stdin:
    if not (child := os.fork()):
        try:
            if line.strip():
                die_at_commit(*map(int, line.split()))
            say(os.getpid())
            work()
        finally:
            os._exit(1)
    say("ended", os.waitpid(child, 0)[1])
"""


def check_whole(session):
    turn = numbers(session)[-1]
    ran, sent = turn - 1 + turn % 2, turn - turn % 2
    expected = {"ran": str(ran).encode() * 50_000, "sent": str(sent).encode() * 100_000}
    assert {name: session.files.read(name) for name in session.files.list()} == expected
    assert ok(session.fork(), "[n, big == open('ran').read()]") == [ran, True]
    return turn


def test_a_kill_at_any_moment_leaves_the_last_acknowledged_turn_or_the_next(place):
    chooser, worker = random.Random(1), place.process(WORKER)
    chat = place.sandbox().session(id="chat")
    ok(chat, "n = 1; big = '1' * 50_000; open('ran', 'w').write(big)")
    chat.files.write("sent", "2" * 100_000)
    turn = 2
    at_commits = [f"{count} {is_after}" for count in (1, 1, 2, 3, 4) for is_after in (1, 0)]
    for moment in at_commits + [""] * 10:
        tell(worker, moment)
        child = int(hear(worker))
        if not moment:
            turn = int(hear(worker))
            time.sleep(chooser.uniform(0, 0.06))
            os.kill(child, signal.SIGKILL)
        while not (line := hear(worker)).startswith("ended"):
            turn = int(line)
        assert line == "ended 9"
        # A server may still be carrying out the dead one's last commit.
        with place.locked():
            pass
        with place.sandbox() as sandbox:
            found = check_whole(sandbox.session(id="chat"))
            assert found in (turn, turn + 1)
            if place.count("sessions") == 2:
                assert check_whole(sandbox.session(id="copy")) <= found
        turn = found
        place.check_books()


HOLDER = """
def hold():
    say("holding")
    return sys.stdin.readline()
chat = opened(lease=0.2).session(id="chat", tools=[hold])
try:
    say(chat.run("n = 'late'; open('late', 'w').close(); hold()").status)
except SessionBusy as error:
    say(error)
say(chat.run("n").value)
"""


def test_a_live_holder_keeps_its_lease_and_a_dead_one_loses_it(place):
    chat = place.sandbox().session(id="chat")
    ok(chat, "n = 1")
    holder = place.process(HOLDER.replace("lease=0.2", "lease=1"))
    assert hear(holder) == "holding"
    with pytest.raises(StoreError, match=r"is busy.*1\.2 s"):
        place.sandbox(wait=1.2).session(id="chat").run("n = 2")
    assert (numbers(chat), chat.files.list()) == ([0, 1], [])
    holder.kill()
    assert ok(chat, "n") == 1


def stop_between_transactions(place, process):
    """A stop inside one would hold the database's own lock, which no lease can take."""

    def try_to_stop():
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        try:
            with place.connect() as connection:
                connection.execute("PRAGMA busy_timeout = 0" if place.is_sqlite else "BEGIN")
                connection.execute("BEGIN IMMEDIATE" if place.is_sqlite else "LOCK sandbox_sessions NOWAIT")
        except (sqlite3.OperationalError, psycopg.OperationalError):
            process.send_signal(signal.SIGCONT)
            return False
        return True

    eventually(try_to_stop)


@pytest.mark.parametrize("is_answered", [True, False], ids=["as it writes", "as it renews"])
def test_a_stopped_holder_that_lost_its_lease_cannot_write_and_is_told(place, is_answered):
    chat = place.sandbox().session(id="chat")
    ok(chat, "n = 1")
    holder = place.process(HOLDER + "os._exit(0)")
    assert hear(holder) == "holding"
    stop_between_transactions(place, holder)
    ok(chat, "n += 1")
    if is_answered:
        tell(holder)
    holder.send_signal(signal.SIGCONT)
    assert "taken the session 'chat' over" in (told := hear(holder))
    assert "hold" in told.partition("ran out")[2]
    assert hear(holder) == "2"
    assert (numbers(chat), chat.files.list()) == ([0, 1, 2, 3], [])
    place.check_books()


def test_two_processes_lose_nothing_and_neither_starves(place):
    # Each goes on until both have had ten turns. So one that shut the other out would reach the bound.
    script = """
        chat = opened().session(id="chat")
        say("ready")
        input()
        for count in range(1, 300):
            if chat.run(f"turns[{sys.argv[2]}] += 1; min(turns)").value >= 10:
                break
        say(count)"""
    workers = [place.process(script, index) for index in range(2)]
    chat = place.sandbox().session(id="chat")
    ok(chat, "turns = [0, 0]")
    assert [hear(worker) for worker in workers] == ["ready"] * 2
    for worker in workers:
        tell(worker)
    counts = [int(hear(worker)) for worker in workers]
    assert ok(chat, "turns") == counts
    assert min(counts) >= 10 and max(counts) < 299
    place.check_books()


RESUMER = """
def pay():
    say("paid")
    if sys.argv[2] == "hangs":
        time.sleep(600)
sandbox = opened(lease=float(sys.argv[3]))
for line in sys.stdin:
    chat = sandbox.session(id="chat", tools=[Tool(pay, needs_approval=True)])
    try:
        say(chat.resume(True).status)
    except UsageError:
        say("refused")
"""


def chat_that_pays(place):
    def pay():
        raise AssertionError

    chat = place.sandbox().session(id="chat", tools=[Tool(pay, needs_approval=True)])
    ok(chat, "n = 0")
    return chat


def test_two_processes_that_resume_at_once_make_the_call_once(place):
    workers, chat = [place.process(RESUMER, "returns", 5) for _ in range(2)], chat_that_pays(place)
    for _ in range(5):
        assert chat.run("pay(); n += 1").pending
        for worker in workers:
            tell(worker)
        said = [hear(worker) for worker in workers]
        assert sorted(said) == ["paid", "refused"]
        assert hear(workers[said.index("paid")]) == "ok"
    assert ok(chat, "n") == 5


def test_a_holder_that_is_killed_in_an_approved_call_leaves_nothing_to_resume(place):
    worker, chat = place.process(RESUMER, "hangs", 0.2), chat_that_pays(place)
    assert chat.run("n += 1; pay()").pending
    tell(worker)
    assert hear(worker) == "paid"
    worker.kill()
    with pytest.raises(UsageError, match="not paused"):
        chat.resume(True)
    assert ok(chat, "n") == 0
    place.check_books()


def test_a_forked_child_and_its_parent_share_an_open_store(place):
    script = """
        import threading, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        sandbox, done = opened(), threading.Event()
        chat, other = sandbox.session(id="chat"), sandbox.session(id="other")
        chat.run("n = 0")
        def keep_busy():
            while not done.is_set():
                other.files.write("f", os.urandom(9))
        (thread := threading.Thread(target=keep_busy)).start()
        for _ in range(4):
            child = os.fork()
            status = chat.run("n += 1").status
            if not child:
                sandbox.close()
                os._exit(status != "ok")
            assert os.waitpid(child, 0)[1] == 0
        done.set()
        thread.join()
        say(chat.run("n").value)"""
    assert hear(place.process(script)) == "8"
    place.check_books()


def test_many_threads_make_one_store_and_start_one_session(place):
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda _: place.sandbox().session(id="chat"), range(6)))
    assert (place.count("format"), place.count("sessions")) == (1, 1)
    place.check_books()


def test_more_threads_than_connections(place):
    sandboxes, store = [place.sandbox(history=3) for _ in range(2)], place.store()
    ok(sandboxes[0].session(id="shared"), "seen = []")

    def work(index):
        sandbox = sandboxes[index % 2]
        ok(sandbox.session(id="shared"), f"seen.append({index})")
        own = sandbox.session(id="shared").fork(id=f"own-{index}")
        own.files.write("f", str(index))
        store.prune(history=2)
        assert ok(own, f"[{index} in seen, open('f').read()]") == [True, str(index)]
        own.delete()

    with ThreadPoolExecutor(20) as pool:
        list(pool.map(work, range(20)))
    assert ok(sandboxes[1].session(id="shared"), "sorted(seen)") == list(range(20))
    place.check_books()
