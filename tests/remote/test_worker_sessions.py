import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from replicas import workers
from support import FOREVER, eventually

from wasm_sandbox import Limits, LoadError, Mount, ProcessExecutor, Sandbox, Tool
from wasm_sandbox.remote.protocol import connection
from wasm_sandbox.remote.protocol.sockets import SocketLink
from wasm_sandbox.sessions import difference
from wasm_sandbox.sessions.store.state import StoredState

LARGE = "import random; big = random.randbytes(5_000_000); open('big', 'wb').write(big); n = 0"


@pytest.fixture(scope="module")
def executor(tmp_path_factory):
    with ProcessExecutor(workers=1, store=tmp_path_factory.mktemp("store") / "chats.db") as executor:
        yield executor
    assert workers() == []


@pytest.fixture(params=["in memory", "stored"])
def session(request, executor):
    with executor.session(id=os.urandom(8).hex() if request.param == "stored" else None) as session:
        assert session.run("n = 1").status == "ok"
        yield session


@pytest.fixture
def traffic(monkeypatch):
    """Gives the bytes that a run sends to workers, and gets from them."""
    counts, send, receive = [0, 0], SocketLink.send, SocketLink.receive

    async def counted_send(link, content):
        counts[0] += len(content)
        await send(link, content)

    async def counted_receive(link):
        content = await receive(link)
        counts[1] += len(content)
        return content

    def traffic(session, code):
        counts[:] = 0, 0
        assert session.run(code).error is None
        return tuple(counts)

    monkeypatch.setattr(SocketLink, "send", counted_send)
    monkeypatch.setattr(SocketLink, "receive", counted_receive)
    return traffic


def kill_the_worker():
    os.kill(*workers(), signal.SIGKILL)
    eventually(lambda: not workers())


def test_a_worker_is_sent_only_what_it_lacks(executor, session, traffic):
    session.run(LARGE)
    for between in (tuple, lambda: executor.run("1"), lambda: session.files.write("a", "1"), session.history):
        between()
        sent, received = traffic(session, "n += 1")
        assert sent < 10_000 and received < 1_000_000
    session.rewind(session.history()[-2])
    assert traffic(session, "n += 1")[0] < 1_000_000
    assert session.run(f"n = 0\n{FOREVER}", limits=Limits(fuel=10**8)).rolled_back
    assert traffic(session, "assert n == 4")[0] < 10_000
    executor.session().run("1")
    assert traffic(session, "assert n == 4 and open('big', 'rb').read() == big")[0] > 10_000_000


def test_a_worker_that_died_while_idle_costs_no_turn(session):
    kill_the_worker()
    assert session.run("n").value == 1


def test_a_worker_that_dies_costs_only_the_turn_in_flight(session):
    result = session.run(f"n = 2; open('a', 'w'); die()\n{FOREVER}", tools=[Tool(kill_the_worker, name="die")])
    assert (result.status, result.rolled_back, result.error.count("did happen: die")) == ("crashed", True, 1)
    assert (len(session.history()), session.files.list(), session.run("n").value) == (2, [], 1)


def test_a_pause_outlasts_its_worker_but_not_the_approved_call(session):
    paid = []
    pay = Tool(lambda: paid.append(1) or kill_the_worker(), name="pay", needs_approval=True)
    assert session.run("n = 2; pay()", tools=[pay]).status == "paused"
    kill_the_worker()
    result = session.resume(True)
    assert (result.status, result.rolled_back, "did happen: pay" in result.error) == ("crashed", True, True)
    assert (session.pending, session.run("n").value, paid) == ((), 1, [1])


def test_a_worker_that_hangs_while_idle_is_replaced(executor, monkeypatch):
    with executor.session() as session:
        session.run("n = 1")
        session.files.write("big", bytes(5_000_000))
        os.kill(*workers(), signal.SIGSTOP)
        post = connection.Connection.post_in_pieces
        patience = iter([0.2, 60])
        monkeypatch.setattr(connection.Connection, "post_in_pieces", lambda *given: post(*given[:2], next(patience)))
        assert session.run("n").value == 1


@pytest.mark.parametrize("step", ["checking", "storing"])
@pytest.mark.parametrize("how", ["cancel", "close"])
def test_a_turn_that_is_stopped_at_its_end_is_kept_or_not_as_its_result_says(executor, monkeypatch, step, how):
    session, cancel = executor.session(id=f"{step} {how}"), threading.Event()
    session.run("n = 1")
    owner, name = (difference, "apply") if step == "checking" else (StoredState, "add_turn")
    original = getattr(owner, name)

    def stopped(*arguments, **options):
        (run,) = executor._runs
        threads.submit(cancel.set if how == "cancel" else session.close)
        eventually(lambda: run.deadline.poll() or run.deadline.reason)
        return original(*arguments, **options)

    with ThreadPoolExecutor() as threads, monkeypatch.context() as patch:
        patch.setattr(owner, name, stopped)
        result = session.run("n = 2", cancel=cancel)
    ending = result.status, result.rolled_back, executor.session(id=session.id).run("n").value
    assert ending in [("ok", False, 2), *([("cancelled", True, 1)] if step == "checking" else [])]


def test_mounts_of_the_executor_the_session_and_the_run(tmp_path):
    def converse(kind, folder):
        mounts = {mode: Mount(folder / mode, f"/{mode}", mode) for mode in ("ro", "overlay", "rw")}
        for mode in (*mounts, "once"):
            (folder / mode).mkdir(parents=True)
            (folder / mode / "a").write_text(mode)
        pay = Tool(lambda: "paid", name="pay", needs_approval=True)
        with kind(mounts=[mounts["ro"]], tools=[pay]) as executor:
            session = executor.session(mounts=[mounts["overlay"], mounts["rw"]])
            results = [
                session.run("import os; f = open('/ro/a'); open('/overlay/a', 'a').write('!')"),
                session.run("open('/ro/b', 'w')"),
                session.run(
                    "open('/rw/a', 'a').write(open('/once/a').read())", mounts=[Mount(folder / "once", "/once")]
                ),
                session.run(f"open('/rw/b', 'w').close()\n{FOREVER}", limits=Limits(fuel=10**8)),
                executor.session().run("import os; [os.path.exists(path) for path in ('/ro', '/overlay', '/rw')]"),
                session.run("open('/rw/a', 'a').write(pay())"),
                session.resume(True),
                session.run("[f.read(), open('/overlay/a').read(), os.listdir('/rw'), os.path.exists('/once/a')]"),
            ]
        on_the_host = {str(path.relative_to(folder)): path.read_text() for path in folder.glob("*/*")}
        return [(result.status, result.value) for result in results], on_the_host

    results, on_the_host = converse(lambda **options: ProcessExecutor(workers=1, **options), tmp_path / "workers")
    assert results[-1] == ("ok", ["ro", "overlay!", ["a"], False])
    assert on_the_host == {"ro/a": "ro", "overlay/a": "overlay", "rw/a": "rwoncepaid", "once/a": "once"}
    assert (results, on_the_host) == converse(Sandbox, tmp_path / "here")


@pytest.mark.slow
def test_higher_limits_get_a_worker_that_lasts_as_long_as_the_session(executor, traffic):
    with executor.session() as session:
        high = Limits(memory_bytes=1000 << 20, file_bytes=100 << 20)
        assert (
            session.run("n = 1; open('a', 'wb').truncate(70 << 20); len(bytes(300 << 20))", limits=high).error is None
        )
        (worker,) = workers()
        assert session.run("import os; os.remove('a'); n", limits=high).value == 1
        assert workers() == [worker]
    assert workers() == []


def test_a_blob_of_another_guest(executor, tmp_path):
    (tmp_path / "mine.py").write_text("ANSWER = 42")
    origin = Sandbox(packages=[tmp_path / "mine.py"]).session()
    origin.run("n = 1")
    blob = origin.save()
    with pytest.raises(LoadError, match="trusted=True"):
        executor.load(blob)
    with executor.load(blob, trusted=True) as session:
        assert session.run("import mine; n += mine.ANSWER; n").value == 43
        assert executor.session().run("import mine").status == "error"
        assert session.run("n").value == 43


def test_a_package_that_changes_does_not_reach_a_session_through_a_new_worker(executor, tmp_path):
    (tmp_path / "mine.py").write_text("ANSWER = 42")
    earlier = set(workers())
    with ProcessExecutor(workers=1, packages=[tmp_path / "mine.py"]) as executor:
        session = executor.session()
        session.run("n = 1")
        (tmp_path / "mine.py").write_text("ANSWER = 'changed'")
        os.kill(*set(workers()) - earlier, signal.SIGKILL)
        assert session.run("import mine; n + mine.ANSWER").value == 43


def test_more_sessions_than_workers():
    def converse(number):
        with executor.session() as session:
            session.run(f"items = [{number}]")
            for step in range(6):
                session.files.write("step", str(step))
                assert executor.run("'items' in dir()").value is False
                session.run("items.append(int(open('step').read()))")
            return session.run("items").value

    earlier = set(workers())
    with ProcessExecutor(workers=2) as executor, ThreadPoolExecutor(7) as threads:
        assert list(threads.map(converse, range(7))) == [[number, *range(6)] for number in range(7)]
        assert len(set(workers()) - earlier) == 2
