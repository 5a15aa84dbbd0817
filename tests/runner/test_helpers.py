"""Tools, as the code sees them."""

import ast
import datetime
from typing import Annotated, Literal

import pydantic
import pytest

from wasm_sandbox import Sandbox, Tool, Toolbox, ToolCall, UsageError, tool


def get_weather(city: str, days: int = 1) -> dict:
    """Forecast for a city."""
    return {"city": city, "days": days}


class Item(pydantic.BaseModel):
    sku: str = pydantic.Field(description="Stock\nnumber")
    parts: list["Item"] = []


def order(item: Item, when: datetime.date | None = None, speed: Literal["slow", "fast"] = "slow") -> Item:
    assert isinstance(item, Item)
    return item


SEARCH = {
    "type": "object",
    "properties": {"max-hits": {"type": "integer", "default": 5, "minimum": 1}, "from": {"type": "string"}},
    "required": ["from"],
}
search = Tool(lambda **arguments: arguments, name="web-search", schema=SEARCH, description='Say """hi""" \\n"')


@pytest.mark.parametrize("prefix", ["", "await "])
@pytest.mark.parametrize(
    "call",
    [
        "get_weather('Oslo')",
        "get_weather(city='Oslo')",
        "get_weather({'city': 'Oslo'})",
        "callTool('get_weather', {'city': 'Oslo'})",
        "callTool('get_weather', '{\"city\": \"Oslo\"}')",
        "callTool('get_weather', city='Oslo')",
        "tools.call('get_weather', {'city': 'Oslo'})",
        "tools.get_weather('Oslo')",
    ],
)
def test_every_spelling_is_the_same_call(value, prefix, call):
    assert value(prefix + call, tools=[get_weather]) == {"city": "Oslo", "days": 1}


def test_the_name_in_calltool_is_positional_only(value):
    def greet(name: str, arguments: int):
        return [name, arguments]

    assert value("callTool('greet', name='a', arguments=1)", tools=[greet]) == ["a", 1]


def test_a_lone_dict(value):
    def store(data: dict):
        return data

    def echo(anything):
        return anything

    code = "[store({'data': 1}), order({'sku': 'a'}), echo({'anything': 1}), echo({'other': 1})]"
    assert value(code, tools=[store, order, echo]) == [{"data": 1}, {"sku": "a", "parts": []}, 1, {"other": 1}]


def test_helpers_have_real_signatures_and_docstrings(sandbox):
    code = "import inspect\nhelp(get_weather)\n[str(inspect.signature(get_weather)), get_weather.__doc__]"
    result = sandbox.run(code, tools=[get_weather])
    assert result.value == ["(city: str, days: int = 1) -> dict", "Forecast for a city."]
    assert "get_weather(city: str, days: int = 1) -> dict\n    Forecast for a city." in result.stdout


@pytest.mark.parametrize("call", ["get_weather('a', 1, 2)", "get_weather('a', city='b')"])
def test_a_call_that_does_not_bind_is_a_type_error(sandbox, call):
    assert "TypeError" in sandbox.run(call, tools=[get_weather]).error


def test_names_that_are_no_identifiers(value):
    others = [Tool(lambda: 1, name=name) for name in ("class", "3d", "天气", "ﬁnd")]
    code = "[web_search('a', max_hits=2), web_search(from_='b'), class_() + _3d() + 天气() + find()]"
    assert value(code, tools=[search, *others]) == [{"from": "a", "max-hits": 2}, {"from": "b"}, 4]


def test_a_clash_of_names_raises(sandbox):
    for names in (["a-b", "a_b"], ["a", "a"], ["callTool"]):
        with pytest.raises(UsageError):
            Sandbox(tools=[Tool(get_weather, name=name) for name in names])
    with pytest.raises(UsageError, match="same name"):
        sandbox.run("1", tools=[get_weather], inputs={"get_weather": 1})


def test_a_requests_tools_add_and_win():
    with Sandbox(tools=[get_weather, order]) as sandbox:
        mine = Tool(lambda: "mine", name="get_weather")
        assert sandbox.run("[get_weather(), order.__name__]", tools=[mine]).value == ["mine", "order"]


def test_the_decorator_keeps_the_function_callable(value):
    @tool
    def one():
        return 1

    @tool(name="two")
    async def other():
        return 2

    assert (one(), value("one() + two()", tools=[one, other])) == (1, 3)


def test_stubs():
    def bounded(n: Annotated[int, pydantic.Field(le=9, description="How many")], call: ToolCall, **rest: str): ...

    stubs = Toolbox([get_weather, order, search, bounded]).stubs()
    assert 'def get_weather(city: str, days: int = 1) -> dict:\n    """Forecast for a city."""' in stubs
    assert "class Item(TypedDict):\n    sku: str  # Stock number\n    parts: NotRequired[list[Item]]" in stubs
    assert "def order(item: Item, when: str | None = None, speed: Literal['slow', 'fast'] = 'slow') -> Item:" in stubs
    assert "def web_search(from_: str, max_hits: int = 5) -> Any:" in stubs
    assert 'def bounded(n: int, **arguments) -> Any:\n    """n: How many (maximum 9)"""' in stubs
    functions = {node.name: node for node in ast.parse(stubs).body}
    assert ast.get_docstring(functions["web_search"]).startswith(search.description)
