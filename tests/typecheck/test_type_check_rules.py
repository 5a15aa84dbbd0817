"""Each wrong program also fails without the check, and each right one runs with it."""

import json
import logging
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from shop import TOOLS

from wasm_sandbox import Sandbox

INPUTS = {"number": 3, "town": "Oslo", "options": {"city": "Oslo"}}
FILES = {"extras.py": "def enrich(answer):\n    answer['wind'] = 1"}

WRONG = {
    "get_wether('Oslo')": "no tool or function named 'get_wether'. Did you mean 'get_weather'?",
    "for c in 'ab':\n    if c: notify(c)": "Line 3: There is no tool or function named 'notify'. The tools are: get_weather,",
    "def main():\n    return get_wether('a')\nmain()": "Line 3: There is no tool",
    "tools.get_wether('Oslo')": "no tool named 'get_wether'. Did you mean 'get_weather'?",
    "from tools import get_wether": "Did you mean 'get_weather'?",
    "callTool('web_search', {'q': 'a'})": "Did you mean 'web-search'?",
    "tools.call('nothing')": "no tool named 'nothing'",
    "print(twon)": "The name 'twon' is not defined. Did you mean 'town'?",
    "get_weather(cty='Oslo')": "no parameter 'cty'. Did you mean 'city'? It is get_weather(city: str, days: int = ...",
    "get_weather()": "get_weather() needs 'city'",
    "get_weather('a', 1, 'C', 4)": "at most 3 by position",
    "get_weather('a', city='b')": "'city' twice",
    "get_weather(3)": "city must be str, not int",
    "get_weather(None)": "city must be str, not None",
    "get_weather('a', 'many')": "days must be int, not str",
    "get_weather('a', 1.5)": "days must be int, not float",
    "get_weather('a', unit='K')": "unit takes one of 'C', 'F', not 'K'",
    "get_weather({'town': 'Oslo'})": "no parameter 'town'",
    "get_weather(\n    'a',\n    dys=2)": "Line 4: ",
    "callTool('get_weather', {'days': 1})": "needs 'city'",
    "import tools as t\nt.get_weather(days=1)": "needs 'city'",
    "from tools import get_weather as g\ng()": "needs 'city'",
    "get_weather = get_weather(town='Oslo')": "no parameter 'town'",
    "place({'quantity': 2})": "order lacks 'sku'",
    "place({'sku': 1})": "order['sku'] must be str",
    "place({'sku': 'a'}, tags=[1])": "an item of tags must be str",
    "place({'sku': 'a'}, tags='x')": "tags must be list or None, not str",
    "web_search('a', from_='1')": "from must be int, not str",
    "get_weather(number)": "city must be str, not int",
    "n = len(town)\nget_weather(city=n)": "city must be str, not int",
    "get_weather(city=list_orders()[0])": "city must be str, not dict",
    "w = get_weather('a')\nget_weather(w['count'])": "Line 3: In get_weather(), city must be str",
    "w = get_weather('a')\nw['dayz']": "Line 3: w, from get_weather(), has no key 'dayz'. Did you mean 'days'? Its keys are 'city'",
    "for day in get_weather('a')['days']:\n    print(f\"{day[\"low\"]}\")": "Line 3: day, from get_weather(), has no key 'low'",
    "return (await get_weather('a'))['low']": "no key 'low'",
    "import asyncio\na, b = await asyncio.gather(get_weather('a'), find_order('b'))\na['days'], b['days']": "b, from find_order(), has no key 'days'",
    "import asyncio\nfor w in await asyncio.gather(*(get_weather(c) for c in 'ab')): w['low']": "no key 'low'",
    "async def main():\n    w = await get_weather('a')\n    return w['low']\nawait main()": "Line 4: ",
    "orders = list_orders()\nout = []\nfor o in [o for o in orders if o['sku']]:\n    out.append(o['price'])": "no key 'price'",
    "sorted(list_orders(), key=lambda o: o['price'])": "no key 'price'",
    "import math\nmatch 1:\n    case math.pi | int(): get_weather('a')['low']": "no key 'low'",
    "list_orders()['orders']": "is a list",
    "get_weather('a').city": "is a dict. Write ['city'] for .city",
    "count_hits('a')['took']": "no key 'took'",
    "%matplotlib inline\n%time get_weather('a')['low']": "Line 3: ",
    "x = 1\r\nget_weather()  # type: ignore\r\n": "Line 3: ",
    "try:\n    get_weather()\nexcept ValueError:\n    pass": "needs 'city'",
}

RIGHT = [
    "get_weather({'city': 'Oslo'}), get_weather(options), get_weather(**options), get_weather(*['a', 2])",
    "get_weather({**options, 'days': 2}), get_weather({'city': 1, **options})",
    "callTool('get_weather', '{\"city\": \"a\"}'), callTool('get_weather', city='a'), tools.call('web-search', {'q': 'a'})",
    "callTool('get_weather', {'city': 1}, **options), callTool('get_' + 'weather', options)",
    "from tools import *\nfrom tools import call, ToolError\ncall('list_orders'), list_orders(), tools.__doc__",
    "count_hits('a')['hits'] or count_hits('a')['_content'], count_hits('a').get('took')",
    "web_search('a', from_=1), web_search(**{'q': 'a', 'from': 1}), web_search({'q': 'a', 'from': 1.0})['took']",
    "echo({'a': 1}), echo({'value': 1}), echo(1, anything=2), echo({})",
    "order = {}\norder['sku'] = 'a'\nplace(order), place({'sku': 'a', 'gift': True}, tags=('a',)), place(order, {'a'})",
    "get_weather('a', '2'), get_weather('a', 2.0), get_weather('a', True), get_weather('a', ' 2 ')",
    "import datetime\nschedule('2024-01-01', 5, 1.5, [1, 2], 'yes').x\nschedule(datetime.date.today(), 'PT1S', '1', (1, 2), 1)[0]",
    "label(3, 'huge'), renamed(words='a'), unchecked(3)",
    "import asyncio\ntasks = [get_weather(c) for c in 'ab']\nreturn [w['city'] for w in await asyncio.gather(*tasks)]",
    "import asyncio\nasync def main():\n    async with asyncio.TaskGroup() as g:\n        t = g.create_task(get_weather('a'))\n    return t.result()['city']\nasyncio.run(main())",
    "import asyncio\nboth = asyncio.gather\ntask = asyncio.create_task(get_weather('a'))\nawait task\ntask.done()",
    "%matplotlib inline\n!pip install x\n%time y = 1\ndisplay(y)",
    "get_weather = get_weather('a')\nget_weather['city'], tools.get_weather('b')",
    "def get_weather():\n    return {'low': 1}\nget_weather()['low']",
    "def f(place):\n    return place(1, 2, 3)\nf(max)",
    "tools = ['a']\ntools.append('b')",
    "tools.mine = 1\ntools.mine",
    "import builtins\nformat(text='a'), builtins.format(1, 'd')",
    "from math import *\nsqrt(4)",
    "exec('made = 1')\nmade",
    "globals()['made'] = 1\nmade",
    "import sys\nsetattr(sys.modules[__name__], 'made', 1)\nmade",
    "def f():\n    global made\n    made = 1\nf()\nmade",
    "try:\n    missing\nexcept NameError:\n    pass",
    "def f():\n    return missing()\ntry:\n    f()\nexcept Exception:\n    pass",
    "from contextlib import suppress\nwith suppress(NameError):\n    missing()",
    "try:\n    callTool('missing')\nexcept ToolError:\n    pass\ntry:\n    get_weather()\nexcept ToolError:\n    pass",
    "try:\n    from tools import missing\nexcept ImportError:\n    pass\nif hasattr(tools, 'other'):\n    tools.other()",
    "import asyncio\nawait asyncio.gather(get_weather(), return_exceptions=True)",
    "import sys\nif sys.version_info < (3,):\n    old()\nif False:\n    never()\nif number > 5:\n    raise Unknown()",
    "def unused():\n    return missing()\nreturn 1\nafter()",
    "def f(x: Later) -> Missing:\n    y: Other = x\nf(1)",
    "type Pair[T] = tuple[T, T]\nt'{number}'.strings",
    "match [1, {'a': 2}]:\n    case [first, {**rest}]:\n        print(first, rest, (n := 1), n)",
    "w = get_weather('a')\nw.get('low'), w['days'][0].get('note'), w['low'] if 'low' in w else 0, profile()['age']",
    "w = get_weather('a')\nw['low'] = 1\nw['count'] = 'b'\nw['low'], get_weather(w['count'])",
    "w = get_weather('a')\nw.update(low=1)\nw['low']",
    "w = get_weather('a')\nfor k in 'x':\n    w[k + 'y'] = 1\nw['xy']",
    "def add(w, other):\n    w.update(other)\nw = get_weather('a')\nadd(w, find_order('a'))\nw['sku']",
    "w = get_weather('a')\n(w | find_order('a'))['sku'], {**w, **find_order('a')}['sku'], dict(w, low=1)['low']",
    "ws = [get_weather('a')]\nfor w in ws:\n    w |= find_order('a')\nws[0]['sku']",
    "ws = [get_weather('a')]\nws.append(find_order('a'))\nws[1]['sku']",
    "ws = [get_weather('a')]\nws += echo([find_order('a')])\nws[1]['sku']",
    "import extras\nw = get_weather('a')\nextras.enrich(w)\nw['wind']",
    "w = get_weather('a') if number > 5 else find_order('a')\nw['sku']",
    "w = get_weather('a')\ntry:\n    w['low']\nexcept KeyError:\n    pass",
    "w = get_weather('a')\nw = {k.upper(): v for k, v in w.items()}\nw['CITY']",
    "city = None\ndef choose():\n    global city\n    city = 'a'\nchoose()\nget_weather(city)",
    "def f(city: int = 0) -> int:\n    get_weather(city)\n    return city\nname: int = f('a')\nget_weather(name)",
    "class Trip:\n    city = None\ntrip = Trip()\nsetattr(trip, 'city', 'a')\nget_weather(trip.city)",
    "d = {'n': 1}\nd.update(options)\nget_weather(d['city']), get_weather(options.get('city'))",
    "xs = [1]\nxs[0] = town\nget_weather(xs[0])",
    "xs = list(range(2))\nxs.append(town)\nget_weather(xs[2])",
    "if number > 5:\n    town = 1\nget_weather(town)",
    "city = 0\nfor n in range(2):\n    if n:\n        get_weather(city)\n    city = 'a'",
    "\uff47et_weather('a')",
]


@pytest.fixture(scope="module")
def checked():
    with Sandbox(tools=TOOLS, type_check=True) as sandbox:
        yield sandbox


@pytest.fixture(autouse=True)
def _the_checker_never_fails(caplog):
    yield
    warnings = [record.getMessage() for record in caplog.get_records("call") if record.levelno >= logging.WARNING]
    assert not [text for text in warnings if "type check" in text]


@pytest.mark.parametrize(("code", "message"), WRONG.items())
def test_a_wrong_program_is_rejected_before_any_call(checked, sandbox, code, message):
    code = f"print(list_orders())\n{code}"
    result = checked.run(code, inputs=INPUTS)
    assert (result.status, result.stdout, result.tool_calls) == ("rejected", "", ())
    assert message in result.error
    assert sandbox.run(code, inputs=INPUTS, tools=TOOLS).status == "error"


@pytest.mark.parametrize("code", RIGHT)
def test_a_right_program_runs(checked, code):
    assert checked.run(code, inputs=INPUTS, files=FILES).error is None


def test_exact_values():
    code = "from datetime import *\nschedule(date.today(), timedelta(1), 1, {'x': 1, 'y': 2}).x, place({'sku': b'a'}), pair[0]"
    sandbox = Sandbox(tools=TOOLS, type_check=True, values="exact")
    assert sandbox.run(code.replace("*", "date, timedelta"), inputs={"pair": (1, 2)}).value == (1, "a", 1)


def test_only_the_users_own_tools_are_known_or_suggested(checked):
    assert checked.run("alices_secret()", user="alice").value == 1
    assert "Did you mean 'alices_secret'" in checked.run("alices_secrt()", user="alice").error
    for fields in ({"user": "bob"}, {"user": "alice", "tool_names": ["place"]}):
        assert checked.run("alices_secret(1)", **fields).status == "rejected"
        assert "alices_secret" not in checked.run("alices_secrt()", **fields).error


def test_a_tool_executors_names_take_anything(checked):
    fields = {"tool_executor": lambda call: call.arguments}
    assert checked.run("callTool('anything', a=1)['a']", **fields).value == 1
    assert checked.run("lookup(a=1)['a']", tool_names=["lookup"], **fields).value == 1
    assert checked.run("callTool('other')", tool_names=["lookup"], **fields).status == "rejected"


def test_search_tools_is_never_unknown(checked):
    assert checked.run("search_tools('weather'), tools.search_tools('weather')").status != "rejected"


def test_a_syntax_error_is_the_guests_to_report(checked):
    assert checked.run("get_weather(").exception.type == "SyntaxError"


def test_javascript_is_not_checked(checked):
    assert checked.run("missing()", language="js").status == "error"


def test_a_report_is_short(checked):
    error = checked.run("\n".join(f"get_weather({'x' * 5000}{n}=1)" for n in range(12))).error
    assert len(error) < 5000
    assert error.endswith("And 4 more.")


def test_the_programs_that_should_run_are_not_rejected(checked):
    cases = json.loads((Path(__file__).parent.parent / "programs.json").read_bytes())
    codes = [case["code"] for case in cases if "language" not in case and "ends" not in case]
    assert {result.status for result in checked.run_many(codes)} == {"ok"}


SCALARS = st.sampled_from([None, True, 0, 7, 2.0, 1.5, "", "a", "7", "C", "yes", "2024-01-01"])
KEYS = st.sampled_from(["sku", "quantity", "city", "q", "x"])
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner), max_leaves=3)


@settings(max_examples=60)
@given(
    st.sampled_from(
        ["get_weather({})", "get_weather('a', {})", "place({})", "place({{'sku': 'a'}}, {})", "web_search('a', {})"]
    ),
    VALUES,
)
def test_what_is_rejected_would_be_refused(checked, call, value):
    code = call.format(repr(value))
    if checked.run(code).status == "rejected":
        assert Sandbox(tools=TOOLS).run(code).tool_calls[0].outcome == "refused"
