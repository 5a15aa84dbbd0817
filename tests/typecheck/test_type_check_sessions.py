import asyncio
from contextlib import ExitStack

import pytest
from replicas import TOKEN, replica
from shop import TOOLS

from wasm_sandbox import AuditLog, Mount, ProcessExecutor, RemoteExecutor, Sandbox, Tool


@pytest.fixture(scope="module", params=["sandbox", "process", "remote"])
def executor(request, tmp_path_factory):
    options = {"tools": TOOLS, "type_check": True}
    with ExitStack() as stack:
        if request.param == "remote":
            # The server's own check must leave alone a run whose tools it does not know.
            server = stack.enter_context(replica("--type-check", "--store", tmp_path_factory.mktemp("s") / "chats.db"))
            yield stack.enter_context(RemoteExecutor(server.url, token=TOKEN, **options))
        else:
            kind = Sandbox if request.param == "sandbox" else ProcessExecutor
            yield stack.enter_context(kind(max_concurrency=1, **options))


def status(session, code):
    return session.run(code).status


def test_a_one_off_run(executor):
    assert executor.run("get_weather('a')['city']").value == "a"
    result = asyncio.run(executor.arun("list_orders()\nget_weather('a')['low']"))
    assert (result.status, result.tool_calls) == ("rejected", ())
    assert "Line 2" in result.error


def test_names_follow_the_session(executor, caplog):
    with executor.session() as session:
        assert status(session, "first") == "rejected"
        assert status(session, "first = 1") == "ok"
        assert session.run("import os\nlost = 1\nos._exit(1)").rolled_back
        assert status(session, "lost") == "rejected"
        assert status(session, "exec('second = 2'); 1 / 0") == "error"
        turns = session.history()
        assert "Did you mean 'get_weather'" in session.run("get_wether(str(first))").error
        assert session.history() == turns
        with session.fork() as fork, executor.load(session.save(compact=True)) as loaded:
            session.rewind(turns[-2])
            assert status(session, "second") == "rejected"
            assert [item.run("first + second").value for item in (fork, loaded)] == [3, 3]
    assert "type check" not in caplog.text


def test_runs_that_queue_see_the_names_of_those_before(executor):
    async def main(session):
        codes = ["import time; time.sleep(0.2); a = 1", "b = a + 1", "b + 1"]
        return await asyncio.gather(*map(session.arun, codes))

    with executor.session() as session:
        assert asyncio.run(main(session))[-1].value == 3


def test_a_resumed_run_is_not_checked_again(executor):
    pay = Tool(lambda: "paid", name="pay", needs_approval=True)
    with executor.session(tools=[pay]) as session:
        assert session.run("pay(), amount", inputs={"amount": 5}).status == "paused"
        assert session.resume(True).value == ["paid", 5]


@pytest.mark.parametrize(
    ("earlier", "code", "expected"),
    [
        ("def get_weather(): return {'low': 1}", "get_weather()['low']", "ok"),
        ("def get_weather(city): return {'low': 1}", "get_weather('a')['low']", "ok"),
        ("get_weather = get_weather('a')", "get_weather['city'], get_weather('b')", "ok"),
        ("get_weather = get_weather('a')", "get_weather()", "rejected"),
        ("from tools import get_weather; import json", "json.dumps(get_weather('a')['low'])", "rejected"),
        ("tools = []", "tools.append(1)", "ok"),
        ("def set_up():\n    global made\n    made = 1", "set_up(); made", "ok"),
        ("def set_up(): exec('made = 1', globals())", "set_up(); made", "ok"),
        ("def enrich(w): w['low'] = 1", "w = get_weather('a'); enrich(w); w['low']", "ok"),
        ("import builtins; builtins.made = 1", "made", "ok"),
        ("from math import *", "sqrt(4)", "ok"),
        ("len = str", "get_weather(len('a'))", "ok"),
        ("city = 'a'", "if not city: city = 1\nget_weather(city)", "ok"),
        ("", "def f(): return later()\nsteps = [f]", "ok"),
        ("", "def f(): return tools.later(), callTool('later'), later()", "ok"),
        ("print = globals = exec = json = None", "get_wether('a')", "rejected"),
        ("def f(): return 1", "def g(): return get_wether(f())\ng()", "rejected"),
    ],
)
def test_what_earlier_runs_did_without_the_check(sandbox, earlier, code, expected):
    before = sandbox.session(tools=TOOLS)
    assert status(before, earlier) == "ok"
    result = Sandbox(tools=TOOLS, type_check=True).load(before.save(compact=True)).run(code)
    assert result.status == expected, result.error


@pytest.mark.parametrize("kind", [Sandbox, ProcessExecutor])
def test_a_stored_session_on_another_replica(kind, tmp_path):
    with Sandbox(store=tmp_path / "db") as first, kind(store=tmp_path / "db", type_check=True) as second:
        here, there = first.session(id="chat"), second.session(id="chat")
        assert status(there, "total") == "rejected"
        here.run("total = 1")
        assert there.run("total").value == 1

        async def overlap():
            started = asyncio.Event()
            code = "print(flush=True); import time; time.sleep(0.5); late = 2"
            slow = asyncio.create_task(here.arun(code, on_output=lambda *_: started.set()))
            await started.wait()
            return await asyncio.gather(slow, there.arun("late"))

        assert asyncio.run(overlap())[1].value == 2


@pytest.mark.parametrize("kind", [Sandbox, ProcessExecutor])
def test_asking_the_session_leaves_no_trace(kind, tmp_path):
    (folder := tmp_path / "data").mkdir()
    with kind(type_check=True, mounts=[Mount(folder, "/d", "rw")], audit=AuditLog(tmp_path / "log")) as executor:
        session = executor.session()
        assert status(session, "open('/d/new', 'w').close(); 1 / 0") == "error"
        assert status(session, "missing") == "rejected"
        assert (list(folder.iterdir()), len((tmp_path / "log").read_text().splitlines())) == ([], 2)
        assert status(session, "1") == "ok"
        assert (folder / "new").exists()


def test_a_session_that_cannot_answer_is_not_rejected(caplog):
    session = Sandbox(type_check=True).session()
    session.run("kept = 1; __import__ = None")
    assert session.run("kept").value == 1
    assert "did not say which names it has" in caplog.text
