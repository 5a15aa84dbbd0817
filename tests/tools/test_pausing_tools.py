"""A tool that finds out only as it runs that it needs a decision."""

import pytest

from wasm_sandbox import ProcessExecutor, Sandbox, Tool, ToolCall
from wasm_sandbox.executors import CallPaused


@pytest.fixture(scope="module", params=[Sandbox, ProcessExecutor])
def executor(request):
    with request.param() as made:
        yield made


def paying(**options):
    asked, paid = set(), []

    def pay(amount: int, call: ToolCall) -> str:
        if amount > 100 and call.id not in asked:
            asked.add(call.id)
            raise CallPaused("A payment over 100 needs approval")
        paid.append(amount)
        return "paid"

    return Tool(pay, **options), paid


@pytest.mark.parametrize("approve", [None, lambda call: False])
def test_the_run_pauses_and_repeats_no_earlier_call(executor, approve):
    pay, paid = paying(may_pause=True)
    with executor.session(tools=[pay]) as session:
        paused = session.run("[pay(5), pay('500')]", approve=approve)
        assert (paused.status, [call.arguments for call in paused.pending], paid) == ("paused", [{"amount": 500}], [5])
        assert [record.call.arguments for record in paused.tool_calls] == [{"amount": 5}]
        assert (session.resume(True).value, paid) == (["paid", "paid"], [5, 500])


def test_a_refusal_reaches_the_code(executor):
    pay, paid = paying(may_pause=True)
    with executor.session(tools=[pay]) as session:
        (call,) = session.run("pay(500)").pending
        assert session.resume({call.id: "too much"}).error.endswith("pay was not approved: too much")
    assert paid == []


def test_where_the_run_cannot_pause_it_is_a_tool_error(executor):
    undeclared, declared = paying()[0], paying(may_pause=True)[0]
    with executor.session(tools=[undeclared]) as session:
        results = [session.run("pay(500)"), executor.run("pay(500)", tools=[declared])]
    assert [result.error.splitlines()[-1] for result in results] == ["ToolError: A payment over 100 needs approval"] * 2


def test_a_toolbox_says_whether_a_run_could_pause():
    plain, guarded, asking = paying()[0], paying(needs_approval=True)[0], paying(may_pause=True)[0]
    for approve, expected in [(None, [False, True, True]), (bool, [False, False, True])]:
        sandbox = Sandbox(approve=approve)
        assert [sandbox.toolbox_for(tools=[tool]).may_pause for tool in (plain, guarded, asking)] == expected
