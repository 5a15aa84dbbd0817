import collections
import dataclasses
import datetime
import decimal
import enum
import pathlib
import uuid

import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wasm_sandbox import Sandbox, UsageError

SET_UP = """
import collections, dataclasses, datetime, decimal, enum, pathlib, uuid
Point = dataclasses.make_dataclass("Point", ["x"])
Colour = enum.Enum("Colour", {"RED": "red"})
"""
HOST = {module.__name__: module for module in (collections, dataclasses, datetime, decimal, enum, pathlib, uuid)}
exec(SET_UP, HOST)

TABLE = [
    ("(1, (2,))", [1, [2]]),
    ("{3, 1, 2}", [1, 2, 3]),
    ("{1, 'a'}", ["a", 1]),
    ("range(2)", [0, 1]),
    ("{'a': 1}.items()", [["a", 1]]),
    ("collections.Counter('aa')", {"a": 2}),
    ("Point({1})", {"x": [1]}),
    ("Colour.RED", "red"),
    ("datetime.date(2024, 2, 29)", "2024-02-29"),
    ("datetime.datetime(2024, 2, 29, 1, tzinfo=datetime.UTC)", "2024-02-29T01:00:00+00:00"),
    ("datetime.timedelta(minutes=1)", 60.0),
    ("decimal.Decimal('0.10')", "0.10"),
    ("uuid.UUID(int=0)", "00000000-0000-0000-0000-000000000000"),
    ("pathlib.PurePosixPath('a/b')", "a/b"),
    ("'é'.encode()", "é"),
    ("{2: 0, None: 0, True: 0, datetime.date(2024, 1, 1): 0}", {"2": 0, "null": 0, "true": 0, "2024-01-01": 0}),
    ("10**4298", 10**4298),
    ("'a\\ud800'", "a?"),
]
NOT_DATA = [
    ("1j", "1j"),
    ("b'\\xff'", "b'\\xff'"),
    ("{(1, 2): 3}", {"(1, 2)": 3}),
    ("{1: 'a', '1': 'b'}", "{1: 'a', '1': 'b'}"),
    ("(lambda a: a.extend([a, a]) or a)([])", "[[...], [...]]"),
    ("[10**5000]", ["1" + "0" * 5000]),
]


@pytest.mark.parametrize(("source", "expected"), TABLE, ids=[source for source, _ in TABLE])
def test_one_table_for_all_four_directions(sandbox, source, expected):
    made = eval(source, HOST)

    def exchange(argument):
        return made

    code = f"{SET_UP}\n[{source}, given, exchange(argument={source})]"
    result = sandbox.run(code, inputs={"given": made}, tools=[exchange])
    assert result.value == [expected] * 3
    assert result.tool_calls[0].call.arguments == {"argument": expected}


@pytest.mark.parametrize(("source", "expected"), NOT_DATA, ids=[source for source, _ in NOT_DATA])
def test_only_a_result_falls_back_on_repr(sandbox, source, expected):
    def exchange(argument=None):
        return eval(source)

    assert sandbox.run(source).value == expected
    with pytest.raises(UsageError, match="given"):
        sandbox.run("1", inputs={"given": eval(source)})
    assert "cannot be sent" in sandbox.run(f"exchange(argument={source})", tools=[exchange]).error
    assert "answer cannot be sent" in sandbox.run("exchange()", tools=[exchange]).error


def test_a_pydantic_model_becomes_a_dict(value):
    class Event(pydantic.BaseModel):
        day: datetime.date

    assert value("event", inputs={"event": Event(day="2024-01-02")}) == {"day": "2024-01-02"}


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
)


@settings(max_examples=100)
@given(JSON)
def test_json_data_survives_the_round_trip(data):
    assert repr(Sandbox().run("data", inputs={"data": data}).value) == repr(data)
