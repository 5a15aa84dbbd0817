"""Values that JSON lacks: floats that are not finite, annotated bytes and named tuples, and `values="exact"`."""

import collections
import dataclasses
import datetime
import decimal
import json
import math
import uuid
import zoneinfo
from typing import Annotated, Any, NamedTuple

import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import RAW

from runtimes import Agent, CodeActRuntime, ScriptedModel
from wasm_sandbox import AuditLog, ProcessExecutor, Sandbox, Tool, Toolbox, UsageError
from wasm_sandbox.cli.main import main
from wasm_sandbox.contract import as_json

NOT_FINITE = "[float('nan'), float('inf'), -float('inf')]"
BINARY = bytes(range(256))
ANYTHING = {"additionalProperties": True}


def echo(value):
    return value


class Point(NamedTuple):
    x: int
    count: str


@dataclasses.dataclass
class Upload:
    name: str
    content: bytes


class Reading(pydantic.BaseModel):
    level: float
    note: Any = None
    raw: bytes = b""
    at: datetime.datetime = datetime.datetime(2024, 1, 1, tzinfo=datetime.UTC)


def test_floats_that_are_not_finite_stay_floats(sandbox):
    seen = []

    def keep(value):
        seen.append(value)
        return value

    code = f"repr([given, keep({NOT_FINITE})])"
    result = sandbox.run(code, inputs={"given": eval(NOT_FINITE)}, tools=[keep])
    assert result.value == "[[nan, inf, -inf], [nan, inf, -inf]]"
    assert repr(seen[0]) == repr(result.tool_calls[0].call.arguments["value"]) == "[nan, inf, -inf]"
    assert json.loads(as_json(result))["tool_calls"][0]["call"]["arguments"]["value"][0] == "NaN"
    assert sandbox.run(NOT_FINITE).value == ["NaN", "Infinity", "-Infinity"]


def test_they_reach_every_kind_of_tool(value):
    def typed(number: float) -> Reading:
        return Reading(level=number, note=number)

    described = Tool(lambda n: repr(n), name="described", schema={"properties": {"n": {"type": "number"}}})
    code = "x = float('inf'); [typed(x)['level'] > 0, typed(x)['note'] > 0, described(x), callTool('bare', n=x)]"
    found = value(code, tools=[typed, described], tool_executor=lambda call: repr(call.arguments["n"]))
    assert found == [True, True, "inf", "inf"]


@pytest.mark.parametrize(
    ("schema", "accepted"),
    [
        ({"maximum": 5}, [False, False, True]),
        ({"minimum": 5}, [False, True, False]),
        ({"type": "integer"}, [False] * 3),
    ],
)
def test_they_do_not_slip_past_a_schemas_bounds(sandbox, schema, accepted):
    check = Tool(lambda n: None, name="check", schema={"properties": {"n": schema}})
    result = sandbox.run(f"for n in {NOT_FINITE}:\n    try: check(n)\n    except ToolError: pass", tools=[check])
    assert [record.outcome == "ok" for record in result.tool_calls] == accepted


@pytest.mark.parametrize("content", [BINARY, b"text", b"", b"a\0b"])
def test_annotated_bytes_carry_any_bytes(value, content):
    def reverse(data: bytes) -> bytes:
        return data[::-1]

    async def first(uploads: list[Upload], either: str | bytes, other) -> Upload | None:
        assert (either, other) == (content, "plain")
        return uploads[0]

    def read(data: bytes) -> Reading:
        return Reading(level=1, raw=data)

    code = f"""data = {content!r}
assert reverse(data) == data[::-1] == reverse(bytearray(data))
assert first([{{'name': 'a', 'content': data}}], data, b'plain') == {{'name': 'a', 'content': data}}
assert read(data) == {{'level': 1, 'note': None, 'raw': data, 'at': '2024-01-01T00:00:00Z'}}"""
    value(code, tools=[reverse, first, read])
    assert "def reverse(data: bytes) -> bytes: ..." in Toolbox([reverse]).stubs()


def test_a_strict_model_still_takes_bytes_that_are_text(value):
    class Strict(pydantic.BaseModel, strict=True):
        content: bytes
        day: datetime.date

    def size(item: Strict) -> int:
        return len(item.content)

    assert value("size({'content': b'abc', 'day': '2024-01-01'})", tools=[size]) == 3


def test_a_named_tuple_is_reached_as_its_stub_says(value):
    def points() -> dict[str, list[Point]]:
        return {"all": [Point(1, "a")]}

    assert "class Point(NamedTuple):\n    x: int\n    count: str" in Toolbox([points]).stubs()
    code = """import pickle
(point,) = points()['all']
x, count = point
assert point == (1, 'a') == pickle.loads(pickle.dumps(point)) and point == [1, 'a'] and point in {(1, 'a')}
[point.x, point.count, point[0], count, point._asdict(), point._replace(x=2)]"""
    assert value(code, tools=[points]) == [1, "a", 1, "a", {"x": 1, "count": "a"}, [2, "a"]]


@pytest.mark.parametrize("values", ["json", "exact"])
def test_a_dict_that_looks_like_a_tag_stays_a_dict(values):
    looks = [{"$py.bytes": "AAAA"}, {"$py.dict": [1, 2]}, {"$py.x": 1, "other": 2}]
    result = Sandbox(values=values, tools=[echo]).run("[given, echo(given)]", inputs={"given": looks})
    assert result.value == [looks, looks]


OSLO = zoneinfo.ZoneInfo("Europe/Oslo")
EXACT = [
    BINARY,
    bytearray(b"a"),
    (1, (2, [3, ()])),
    {1, 2},
    frozenset({(1, b"a")}),
    datetime.date(2024, 2, 29),
    datetime.time(1, 2, 3, 4, datetime.UTC),
    datetime.datetime(2024, 10, 27, 2, 30, tzinfo=OSLO, fold=1),
    datetime.datetime(1, 1, 1),
    datetime.timedelta(days=999_999, microseconds=1),
    decimal.Decimal("0.10"),
    uuid.UUID(int=5),
    {1: "a", "1": "b", (1, 2): None, None: {datetime.date(2024, 1, 1): math.inf}},
]
IMPORTS = "import datetime, decimal, uuid, zoneinfo\n"


def check_exact(executor):
    result = executor.run("[repr(given), given, echo(given)]", inputs={"given": EXACT}, tools=[echo])
    assert result.value[0] == repr(EXACT)
    assert repr(result.value[1:]) == repr([EXACT, EXACT])
    assert repr(result.tool_calls[0].call.arguments) == repr({"value": EXACT})
    assert json.loads(result.result)[1][5] == json.loads(as_json(result))["value"][1][5] == "2024-02-29"
    assert executor.describe().values == "exact"


def test_exact_values_in_every_direction():
    check_exact(Sandbox(values="exact"))
    with ProcessExecutor(values="Exact", workers=1) as executor:
        check_exact(executor)
    with pytest.raises(UsageError, match="values"):
        Sandbox(values="pickle")


KEYS = st.recursive(
    st.none() | st.integers() | st.text() | st.binary() | st.dates() | st.uuids() | st.floats(allow_nan=False),
    lambda inner: st.lists(inner, max_size=3).map(tuple) | st.frozensets(inner, max_size=3),
    max_leaves=4,
)
VALUES = st.recursive(
    KEYS | st.datetimes() | st.times() | st.timedeltas() | st.decimals(allow_nan=False),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.sets(KEYS) | st.dictionaries(KEYS, inner),
    max_leaves=10,
)


@settings(max_examples=100)
@given(VALUES)
def test_any_exact_value_survives_the_round_trip(data):
    returned = Sandbox(values="exact", tools=[echo]).run("return echo(value=data)", inputs={"data": data}).value
    assert (type(returned), returned) == (type(data), data)


def test_exact_arguments_are_validated_and_stubs_name_their_types():
    def total(
        prices: dict[datetime.date, Annotated[decimal.Decimal, pydantic.Field(ge=0)]],
    ) -> tuple[Point, set[uuid.UUID]]:
        return Point(int(sum(prices.values())), "a"), set()

    sandbox, call = Sandbox(values="exact", tools=[total]), "total({datetime.date.min: decimal.Decimal(%d)})"
    assert sandbox.run(IMPORTS + call % 2 + "[0].x").value == 2
    assert "greater than or equal to 0" in sandbox.run(IMPORTS + call % -2).error
    assert "(prices: dict[date, Decimal]) -> tuple[Point, set[UUID]]" in Toolbox([total]).stubs("exact")


def test_a_schema_gets_json_for_what_it_describes():
    schema = {"properties": {"day": {"type": "string"}}, **ANYTHING}
    kinds = Tool(lambda day, other: [type(day).__name__, type(other).__name__], name="kinds", schema=schema)
    code = IMPORTS + "kinds(day=datetime.date.min, other=datetime.date.min)"
    assert Sandbox(values="exact", tools=[kinds]).run(code).value == ["str", "date"]


def test_a_models_own_json_form_counts():
    class Account(pydantic.BaseModel):
        opened: datetime.date
        key: Annotated[bytes, pydantic.PlainSerializer(lambda _: "hidden", when_used="json")]

    account = Account(opened=datetime.date.min, key=b"secret")
    assert Sandbox(values="exact").run("a", inputs={"a": account}).value == {"opened": account.opened, "key": "hidden"}


def test_subclasses_become_the_listed_types():
    code = "import collections\n[collections.namedtuple('P', 'a')(1), collections.Counter([(1,)]), {frozenset}]"
    assert Sandbox(values="exact").run(code).value == [(1,), {(1,): 1}, {"<class 'frozenset'>"}]
    assert Sandbox(values="exact").run("p.a", inputs={"p": collections.namedtuple("P", "a")(1)}).value == 1


SAME_HASH = "[n * (2**61 - 1) for n in range(90_000)]"


@pytest.mark.parametrize(
    "tagged",
    [
        "{'$py.object': 'os.system'}",
        "{'$py.set': [[]]}",
        "{'$py.dict': [1]}",
        "{'$py.bytes': '!'}",
        "{'$py.date': 5}",
        "{'$py.timedelta': [10**20, 0, 0]}",
        "{'$py.decimal': '1e999999999'}",
        "{'$py.set': [{'$py.decimal': 'sNaN'}]}",
        "{'$py.datetime': ['2024-01-01', [], 0]}",
        f"{{'$py.set': {SAME_HASH}}}",
    ],
)
def test_a_forged_tag_is_refused(tagged):
    result = Sandbox(values="exact", tools=[echo]).run(f"{RAW}\nraw('echo', {{'value': {tagged}}})[0]")
    assert (result.value, result.tool_calls[0].outcome) == (False, "refused")


def test_a_tag_that_the_mode_lacks_is_refused_and_a_zone_is_no_path():
    call = RAW + "raw('echo', {'value': {'$py.datetime': ['2024-01-01T00:00+01:00', '../../etc/passwd', 0]}})[0]"
    assert Sandbox(tools=[echo]).run(call).value is False
    (record,) = Sandbox(tools=[echo], values="exact").run(call).tool_calls
    assert record.call.arguments["value"].tzinfo == datetime.timezone(datetime.timedelta(hours=1))


@pytest.mark.parametrize(
    ("values", "source"), [("exact", "{(1, 2): {b'\\xff'}, 3: float('nan')}"), ("json", NOT_FINITE)]
)
def test_values_last_through_a_pause_a_save_and_a_replay(values, source, tmp_path, capsys):
    log, tools = tmp_path / "log", [echo, Tool(echo, name="guarded", needs_approval=True)]
    sandbox = Sandbox(values=values, tools=tools, audit=AuditLog(log, full=True))
    session = sandbox.session()
    assert session.run(f"print(guarded(value=echo(value={source})))").status == "paused"
    loaded = sandbox.load(session.save(compact=True))
    assert repr(loaded.pending[0].arguments["value"]) == repr(eval(source))
    assert loaded.resume(True).stdout == f"{eval(source)!r}\n"
    record = json.loads(log.read_text().splitlines()[-1], parse_constant=pytest.fail)
    assert "$py." in json.dumps(record["tool_calls"][0]["arguments"])
    assert main(["replay", str(log)]) == 0


def test_a_paused_agent_keeps_exact_values():
    def agent(*replies):
        tools = [Tool(echo, name="guarded", needs_approval=True)]
        return Agent(ScriptedModel(replies), tools=tools, runtime=CodeActRuntime(), executor=Sandbox(values="exact"))

    code = json.dumps({"type": "code", "code": "return repr(guarded([day, b'\\xff', float('nan')]))"})
    paused = agent(code).run("?", inputs={"day": datetime.date.min})
    assert agent().resume(paused.state, True).output == "[datetime.date(1, 1, 1), b'\\xff', nan]"


def test_only_a_real_nan_may_be_a_key_twice():
    with Sandbox(values="exact") as sandbox:
        assert list(sandbox.run("{float('nan'): 1, float('nan'): 2}").value.values()) == [1, 2]
        clash = sandbox.run("import enum\nE = enum.Enum('E', {'a': 'nan'})\nreturn {E.a: 1, 'nan': 2}")
    assert clash.value == "{<E.a: 'nan'>: 1, 'nan': 2}"
