"""The gate's short way gives exactly what its long way does."""

import asyncio
import contextvars
import dataclasses
import threading
from typing import Annotated, Literal

import pytest
from pydantic import AfterValidator, BaseModel, Field
from support import RAW, eventually

from wasm_sandbox import Limits, Sandbox, Tool, ToolCall, ToolError
from wasm_sandbox.tools.gate import Gate
from wasm_sandbox.tools.stragglers import stragglers

noted = contextvars.ContextVar("noted", default=0)


async def later():
    await asyncio.sleep(0)
    return noted.get()


def act(how: str, n: int = 1, items: list[float] | None = None, mode: Literal["a", "b"] = "a"):
    noted.set(noted.get() + n)
    if how == "refuse":
        raise ToolError("no")
    if how == "await":
        return later()
    answers = {"echo": [n, items, mode, noted.get()], "pair": (1, 2), "object": [object()], "large": "x" * 9000}
    return answers[how]


ARGUMENTS = [
    *(b'{"how":"%s"}' % how for how in b"echo pair object large refuse await unknown".split()),
    b'{"how":"echo","n":"2","items":[1,2.5,1e-07],"mode":"b"}',
    b'{"how":"refuse","how":"echo"}',
    b'{"how": "echo"}',
    b'{"how":"echo","items":[1e999]}',
    b'{"how":"echo","items":[NaN]}',
    b'{"how":"echo","items":[{"$py.float":"nan"}]}',
    b'{"how":"echo","mode":"c"}',
    b'{"how":"echo","extra":1}',
    b'{"how":"echo","items":[' + b"1," * 1500 + b"1]}",
    b"[]",
    b"",
]


@pytest.mark.parametrize("limits", [Limits(payload_bytes=5000), Limits(payload_bytes=5000, tool_calls=9)])
@pytest.mark.parametrize("values", ["json", "exact"])
def test_both_ways_give_the_same_answers_and_records(monkeypatch, limits, values):
    def outcome():
        code = f"{RAW}\nfor each in {ARGUMENTS!r}: print(raw('act', each))"
        result = Sandbox(tools=[act], limits=limits, values=values).run(code, user="ann")
        assert result.status == "ok", result.error
        calls = [dataclasses.replace(each.call, id=each.call.id.partition("-")[2]) for each in result.tool_calls]
        return result.stdout, repr(calls), [(each.outcome, each.error) for each in result.tool_calls]

    short_ways, carry_out_simple = [], Gate.carry_out_simple
    monkeypatch.setattr(
        Gate, "carry_out_simple", lambda *arguments: short_ways.append(1) or carry_out_simple(*arguments)
    )
    short = outcome()
    assert len(short_ways) >= 7
    monkeypatch.setattr(Gate, "admit_simple", lambda *_: None)
    assert outcome() == short


class Point(BaseModel):
    x: int


def checked(n: Annotated[int, AfterValidator(abs)]): ...
def modelled(points: list[Point]): ...
def made_anew(items: list[int] = Field(default_factory=list)): ...  # noqa: B008
def told(call: ToolCall): ...
def named_like_a_schema(type: Annotated[int, AfterValidator(abs)], default: int = 1): ...


@pytest.mark.parametrize("function", [checked, modelled, made_anew, told, named_like_a_schema])
def test_validation_that_can_run_the_callers_code_goes_the_long_way(function):
    assert Tool(function)._bind_simply is None


def test_records_keep_their_order_past_a_thousand(sandbox):
    code = "for n in range(1100): act('echo' if n % 500 else 'pair', n)"
    records = sandbox.run(code, tools=[act], limits=Limits(tool_calls=2000)).tool_calls
    assert [record.call.arguments["n"] for record in records] == list(range(1100))


def test_a_simple_call_that_hangs_is_recorded_and_counted_until_it_returns(sandbox):
    cancel, may_return = threading.Event(), threading.Event()
    hang = Tool(lambda n: cancel.set() or may_return.wait(), name="hang")
    try:
        result = sandbox.run("act('echo'); hang(n=7)", tools=[act, hang], user="stuck", cancel=cancel)
        assert [(each.call.name, each.outcome) for each in result.tool_calls] == [("act", "ok"), ("hang", "abandoned")]
        assert (result.tool_calls[1].call.arguments, stragglers.counts["stuck", "hang"]) == ({"n": 7}, 1)
    finally:
        may_return.set()
    eventually(lambda: ("stuck", "hang") not in stragglers.counts)
