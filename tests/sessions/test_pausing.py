import asyncio
import time
import uuid
from pathlib import Path

import pydantic
import pytest
from support import FOREVER, python

from wasm_sandbox import Limits, Mount, Sandbox, Tool, ToolCall, UsageError


def note(text):
    with Path("calls").open("a") as file:
        print(text, file=file)


def first():
    note("first")
    return 1


async def slow():
    await asyncio.sleep(0.2)
    note("slow")
    return 2


def _pay(amount: int, call: ToolCall, currency: str = "EUR"):
    note(f"pay {amount} {call.id}")
    return amount


TOOLS = [first, slow, Tool(_pay, name="pay", needs_approval=True)]


@pytest.fixture
def session(sandbox, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("calls").touch()
    return sandbox.session(tools=TOOLS, user="u")


def calls():
    return Path("calls").read_text().splitlines()


def test_three_calls_a_pause_and_a_new_process(session):
    code = """
import random, time, uuid
drawn = f"{random.random()} {uuid.uuid4()} {time.time_ns()} {time.monotonic_ns()}"
open('log', 'a').write('once'); print(drawn, end='|'); time.sleep(0.01)
print(first() + slow() + pay('4'), open('log').read(), drawn)"""
    paused = session.run(code)
    (call,) = paused.pending
    assert (paused.status, call.qualified_name, call.arguments) == (
        "paused",
        "user_u_tool_pay",
        {"amount": 4, "currency": "EUR"},
    )
    assert ([record.call.name for record in paused.tool_calls], session.pending) == (["first", "slow"], (call,))
    Path("blob").write_bytes(session.save(compact=True))
    script = f"""
        import sys; sys.path.append({str(Path(__file__).parent)!r})
        from test_pausing import *
        result = Sandbox(tools=TOOLS).load(open("blob", "rb").read(), user="u").resume(True, on_output=lambda _, text: print(text, end=""))
        print(result.stdout, len(result.tool_calls), result.files)"""
    rest = f"7 once {paused.stdout.removesuffix('|')}\n"
    assert python(script).stdout == f"{rest}{rest} 1 {{'log': b'once'}}\n"
    assert calls() == ["first", "slow", f"pay 4 {call.id}"]


def test_calls_in_flight_finish_and_each_pending_call_is_decided(session):
    code = "import asyncio\n[str(x) for x in await asyncio.gather(pay(1), slow(), asyncio.wait_for(pay(2), 60), pay(3), return_exceptions=True)]"
    ids = [call.id for call in session.run(code).pending]
    assert calls() == ["slow"]
    for wrong in ({ids[0]: True}, dict.fromkeys([*ids, "x"], True), dict.fromkeys(ids, 1), "yes"):
        with pytest.raises(UsageError, match="decisions"):
            session.resume(wrong)
    result = asyncio.run(session.aresume(dict(zip(ids, ["too much", True, False], strict=True))))
    assert result.value == ["pay was not approved: too much", "2", "2", "pay was not approved"]
    assert calls() == ["slow", f"pay 2 {ids[1]}"]


def test_pausing_twice_repeats_no_sleep_and_keeps_the_budget(session, monkeypatch):
    session.run("import time; time.sleep(0.01); first(); pay(1); pay(2); first()", limits=Limits(tool_calls=3), seed=1)
    monkeypatch.setattr("wasm_sandbox.system.live_io.LiveIO.sleep", lambda *_: time.no_sleep_expected)
    assert [call.arguments["amount"] for call in session.resume(True).pending] == [2]
    assert "used up" in session.resume(True).error
    assert [line[:5] for line in calls()] == ["first", "pay 1", "pay 2"]


def test_a_paused_session_only_resumes(session):
    with pytest.raises(UsageError, match="not paused"):
        session.resume(True)
    session.run("pay(1)")
    for attempt in (session.fork, lambda: session.run("1")):
        with pytest.raises(UsageError, match="paused"):
            attempt()
    assert "not approved" in session.resume(False).error
    assert session.run("1").value == 1


def test_an_approval_holds_only_for_the_same_arguments_and_a_refusal_always(sandbox, session):
    session.run("pay(1)")
    blob = session.save(compact=True)

    def dearer(amount: int, currency: str = "EUR", fee: int = 9):
        note("dearer")

    again = sandbox.load(blob, user="u", tools=[Tool(dearer, name="pay", needs_approval=True)]).resume(True)
    assert [call.arguments["fee"] for call in again.pending] == [9]
    assert "not approved" in sandbox.load(blob, user="u", tools=[Tool(dearer, name="pay")]).resume(False).error
    assert "no tool named" in sandbox.load(blob, user="u").resume(True).error
    assert calls() == []


def test_a_changed_mount_stops_the_replay(session, tmp_path):
    (tmp_path / "price").write_text("1")
    session.run("pay(int(open('/price').read()))", mounts=[Mount(tmp_path / "price", "/price")])
    (tmp_path / "price").write_text("999")
    result = session.resume(True)
    assert (result.status, calls(), session.pending) == ("crashed", [], ())
    assert "has changed" in result.error


def test_a_limit_after_resuming_rolls_back_the_whole_run(session):
    session.run("x = 1")
    session.run(f"x = 2; first(); pay(1)\n{FOREVER}", limits=Limits(fuel=10**9))
    assert session.resume(True).error.endswith("did happen: first, pay")
    assert session.run("x").value == 1


def test_a_journal_is_capped(session):
    result = session.run("for _ in range(4): large()\npay(1)", tools=[Tool(lambda: "x" * 10**7, name="large")])
    assert (result.status, calls()) == ("error", [])
    assert "cannot pause" in result.error


def test_with_a_callback_or_without_a_session_nothing_pauses(session):
    assert session.run("pay(1)", approve=lambda call: True).value == 1
    assert "nobody to ask" in Sandbox(tools=TOOLS).run("pay(1)").error


class Order(pydantic.BaseModel):
    to: set[str]
    key: str = pydantic.Field(default_factory=lambda: uuid.uuid4().hex)


def test_what_runs_is_what_was_approved_although_validation_varies(session):
    def send(order: Order):
        return order.key

    (call,) = session.run("send({'to': ['a', 'b', 'c']})", tools=[Tool(send, needs_approval=True)]).pending
    assert session.resume(True).value == call.arguments["order"]["key"]


@pytest.mark.parametrize("bounds", [{"tool_names": ["pay"]}, {"limits": Limits(tool_calls=1)}])
def test_a_paused_run_keeps_its_own_bounds_when_it_is_loaded(sandbox, session, bounds):
    session.run("pay(1); callTool('first')", **bounds)
    result = sandbox.load(session.save(compact=True), user="u", tools=TOOLS).resume(True)
    assert [record.outcome for record in result.tool_calls] == ["ok", "refused"]


def test_a_forgotten_mount_or_an_unrelated_file_loses_no_paused_run(sandbox, session, tmp_path):
    (folder := tmp_path / "data" / "sub").mkdir(parents=True)
    (folder / "a").write_text("1")
    session.run("pay(open('/d/sub/a').read())", mounts=(mounts := [Mount(folder.parent, "/d")]))
    (folder / "b").touch()
    loaded = sandbox.load(session.save(compact=True), user="u", tools=TOOLS)
    with pytest.raises(UsageError, match="mount at '/d'"):
        loaded.resume(True)
    assert loaded.resume(True, mounts=mounts).value == 1


def test_a_call_that_was_never_approved_did_not_happen(session):
    result = session.run(
        f"import asyncio\nasyncio.create_task(pay(1)); await asyncio.sleep(0)\n{FOREVER}", timeout_ms=300
    )
    assert ([record.outcome for record in result.tool_calls], result.rolled_back) == (["refused"], True)
    assert result.error.endswith("no tool calls")
