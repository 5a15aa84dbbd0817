"""What holds of a session both on workers and on a server, beyond the contract."""

import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import date
from decimal import Decimal
from typing import Any

import pytest
from replicas import TOKEN, replica
from support import FOREVER, eventually, python

from wasm_sandbox import AuditLog, Limits, ProcessExecutor, RemoteExecutor, Sandbox, StoreError, Tool
from wasm_sandbox.cli.main import main

PACKAGES = ["python-dateutil"]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("store") / "chats.db"


@pytest.fixture(scope="module")
def server(store):
    with replica("--store", store, "--package", *PACKAGES, "--preload", "dateutil.parser") as server:
        yield server


@pytest.fixture(scope="module", params=["workers", "server"])
def make(request, store, server):
    with ExitStack() as stack:

        def make(**options):
            if request.param == "server":
                return stack.enter_context(RemoteExecutor(server.url, token=TOKEN, **options))
            options |= {"packages": PACKAGES, "preload": ["dateutil.parser"]}
            return stack.enter_context(ProcessExecutor(workers=2, store=store, **options))

        yield make


@pytest.fixture(scope="module")
def executor(make):
    return make()


@pytest.fixture(scope="module")
def other(make):
    return make()


@pytest.fixture
def id():
    return os.urandom(8).hex()


def paying(paid):
    return Tool(lambda amount: paid.append(amount) or amount, name="pay", needs_approval=True)


def test_packages_and_preload(executor, other, id):
    code = "import sys; was_there = 'dateutil.parser' in sys.modules; from dateutil.parser import parse"
    executor.session(id=id).run(code)
    assert other.session(id=id).run("[was_there, parse('3 May 2020').month]").value == [True, 5]


def test_javascript(executor, other, id):
    paid = []
    session = executor.session(id=id, language="js", tools=[paying(paid)])
    session.run("let n = 1")
    assert session.run("n += await pay({amount: 2})").pending[0].arguments == {"amount": 2}
    opened = other.session(id=id, tools=[paying(paid)])
    assert (opened.resume(True).error, session.run("n").value, paid) == (None, 3, [2])
    assert opened.run("1", language="python").status == "rejected"


@pytest.mark.parametrize("values", ["json", "exact"])
def test_values_that_json_lacks_cross_a_pause(make, id, values):
    paid = []

    def pay(amount: Decimal, day: date, tags: set[str], raw: bytes, rest: Any) -> Decimal:
        paid.append((amount, day, tags, raw))
        return amount

    executor, tools = make(values=values), [Tool(pay, needs_approval=True)]
    code = "pay(Decimal('1.10'), date(2020, 5, 3), set('abcdefg'), b'\\xff', [(1, 2), 1e999, {1: 2}, 10**30, 'é\\0'])"
    code = f"from datetime import date; from decimal import Decimal\n{code}"
    expected = Sandbox(values=values).session(tools=tools)
    shown = expected.run(code).pending[0].arguments
    assert executor.session(id=id, tools=tools).run(code).pending[0].arguments == shown
    opened = executor.session(id=id, tools=tools)
    assert opened.pending[0].arguments == shown
    assert repr(opened.resume(True).value) == repr(expected.resume(True).value)
    assert paid == [(Decimal("1.10"), date(2020, 5, 3), set("abcdefg"), b"\xff")] * 2


def test_text_that_is_not_unicode_does_not_wedge_a_session(make, id):
    tools, code = [paying([])], "pay('\\ud800')"
    session, expected = make(values="exact").session(id=id, tools=tools), Sandbox(values="exact").session(tools=tools)
    assert session.run(code).status == expected.run(code).status
    assert [call.arguments for call in session.pending] == [call.arguments for call in expected.pending]


def test_the_budget_and_the_whitelist_hold_when_another_executor_resumes(executor, other, id):
    made = []
    tools = [paying(made), *(Tool(lambda name=name: made.append(name), name=name) for name in ("note", "hidden"))]
    code = """note(); note(); pay(5)
for name in ["hidden", "note", "note", "note"]:
    try: callTool(name, {})
    except ToolError as error: print(error)"""
    paused = executor.session(id=id, tools=tools).run(code, tool_names=["pay", "note"], limits=Limits(tool_calls=5))
    result = other.session(id=id, tools=tools).resume({paused.pending[0].id: True})
    assert (result.status, made) == ("ok", ["note", "note", 5, "note"])
    assert "no tool named 'hidden'" in result.stdout and result.stdout.count("limit of 5 tool calls") == 2


def test_a_budget_that_is_lowered_at_the_resume(executor):
    paid = []
    with executor.session(tools=[paying(paid)]) as session:
        session.run("import asyncio\nawait asyncio.gather(pay(1), pay(2), pay(3), return_exceptions=True); 0")
        result = session.resume(True, limits=Limits(tool_calls=1))
        assert (result.status, paid) == ("ok", [1])


def test_a_full_audit_log_replays_each_turn(make, tmp_path, capsys):
    log = tmp_path / "audit.jsonl"
    session = make(audit=AuditLog(log, full=True), tools=[paying([])]).session(id="audited", user="ann")
    session.run("import random; n = random.random()")
    session.run("print(n); pay(n) + random.random()")
    session.resume(True)
    session.delete()
    records = [json.loads(line) for line in log.read_text().splitlines()]
    assert [(each["session"], each["user"], each["status"]) for each in records] == [
        ("audited", "ann", status) for status in ("ok", "paused", "ok")
    ]
    for record in records:
        (tmp_path / "one.jsonl").write_text(json.dumps(record))
        command = ["replay", str(tmp_path / "one.jsonl"), "--package", *PACKAGES, "--preload", "dateutil.parser"]
        assert main(command) == 0, capsys.readouterr()


@pytest.mark.parametrize("through", ["executor", "other"])
@pytest.mark.parametrize("how", ["cancel", "close"])
def test_a_run_that_waits_for_its_turn_can_be_stopped(executor, other, id, through, how):
    entered, release, cancel = threading.Event(), threading.Event(), threading.Event()
    hold = Tool(lambda: entered.set() or release.wait(60), name="hold")
    waiter = other if through == "other" else executor
    first, second = executor.session(id=id), waiter.session(id=id)
    with ThreadPoolExecutor() as threads:
        running = threads.submit(first.run, "hold(); n = 1", tools=[hold])
        assert entered.wait(60)
        before = set(waiter._runs)
        waiting = threads.submit(second.run, "n = 2", cancel=cancel)
        eventually(lambda: set(waiter._runs) - before)
        cancel.set() if how == "cancel" else second.close()
        assert waiting.result().status == "cancelled"
        release.set()
        assert running.result().status == "ok"
    assert (other.session(id=id).run("n").value, len(first.history())) == (1, 3)


def test_deleting_a_session_ends_its_run_elsewhere(executor, other, id):
    with pytest.raises(StoreError, match="deleted"):
        executor.session(id=id).run(f"print(1)\n{FOREVER}", on_output=lambda *_: other.session(id=id).delete())


@pytest.mark.slow
def test_a_large_session(executor, other, id):
    session = executor.session(id=id)
    code = "import zlib; big = bytearray(b'x') * 111_000_000; big[::1_000_000] = range(111); zlib.crc32(big)"
    checksum = session.run(code).value
    assert other.session(id=id).run("[len(big) > 110e6, zlib.crc32(big)]").value == [True, checksum]
    session.delete()


@pytest.mark.parametrize("kind", ["workers", "server"])
def test_a_forked_process_goes_on_and_leaves_the_parent_its_sessions(server, tmp_path, id, kind):
    script = """
        import os, sys
        from wasm_sandbox import ProcessExecutor, RemoteExecutor
        kind, url, token, id = sys.argv[1:]
        executor = RemoteExecutor(url, token=token) if kind == "server" else ProcessExecutor(workers=1, store="a.db")
        stored, temporary = executor.session(id=id), executor.session()
        stored.run("n = 1"), temporary.run("n = 10")
        if not (child := os.fork()):
            print(stored.run("n += 1; n").value, temporary.run("n").value)
            temporary.close(), executor.close()
            sys.exit()
        os.waitpid(child, 0)
        print(stored.run("n").value, temporary.run("n").value)
        """
    finished = python(script, kind, server.url, TOKEN, id, cwd=tmp_path)
    assert finished.stdout.split() == ["2", "10", "2", "10"], finished.stderr
