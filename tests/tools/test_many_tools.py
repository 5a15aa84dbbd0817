"""Code that has many tools: what it is given, how it searches them, and what it is told of a misspelt one."""

import gc
import json
import weakref

import pytest
from replicas import TOKEN, replica
from toolsets import many, named

from wasm_sandbox import (
    AuditLog,
    Limits,
    Mount,
    ProcessExecutor,
    RemoteExecutor,
    Sandbox,
    Toolbox,
    ToolError,
    UsageError,
)
from wasm_sandbox.cli.main import main
from wasm_sandbox.executors import observe_calls
from wasm_sandbox.guests.channel import Channel
from wasm_sandbox.prompt import environment_text

WEATHER = named("get_weather", "The sky.", {"city": {"type": "string"}})
PAY = named("pay", needs_approval=True)
TOOLS = [*many(1000), WEATHER, named("web-search"), named("नमस्ते"), named("secret_report", user="bob"), PAY]
ANSWER = ["get_weather", {"city": "Oslo"}]
# It is spelt out nowhere in the code.
NAME = "'get_' + 'weather'"


@pytest.fixture(scope="module")
def box():
    with Sandbox(tools=TOOLS) as sandbox:
        yield sandbox


@pytest.fixture(scope="module", params=["sandbox", "process", "remote"])
def executor(request, box, tmp_path_factory):
    if request.param == "sandbox":
        yield box
    elif request.param == "process":
        with ProcessExecutor(tools=TOOLS, workers=1) as executor:
            yield executor
    else:
        with (
            replica("--store", tmp_path_factory.mktemp("store") / "s.db") as server,
            RemoteExecutor(server.url, token=TOKEN, tools=TOOLS) as executor,
        ):
            yield executor


def value_of(result):
    assert result.status == "ok", result.error
    return result.value


@pytest.mark.parametrize(
    "code",
    [
        "get_weather('Oslo')",
        "await get_weather('Oslo')",
        "f'''\n# {(found := get_weather('Oslo'))}\n'''\nfound",
        "'''\n# a'''; found = get_weather('Oslo')\nfound",
        "# a\rget_weather('Oslo')",
        "\uff47et_weather('Oslo')",
        "नमस्ते()\nget_weather('Oslo')",
        "import tools\ntools.get_weather('Oslo')",
        "from tools import (\n    get_weather as w)\nw('Oslo')",
        f"callTool({NAME}, city='Oslo')",
        f"globals()[{NAME}]('Oslo')",
        f"vars()[{NAME}]('Oslo')",
        f"eval({NAME})('Oslo')",
        f"getattr(tools, {NAME})('Oslo')",
        f"import tools as t\ngetattr(t, {NAME})('Oslo')",
        f"import tools\ngetattr(tools\n, {NAME})('Oslo')",
        f"from builtins import tools as t\ngetattr(t, {NAME})('Oslo')",
        f"tools.__dict__[{NAME}]('Oslo')",
        f"(lambda: 0).__globals__[{NAME}]('Oslo')",
        f"import sys\nsys._getframe().f_globals[{NAME}]('Oslo')",
        f"import sys\ngetattr(sys.modules[__name__], {NAME})('Oslo')",
        f"import inspect\ngetattr(inspect.getmodule(lambda: 0), {NAME})('Oslo')",
        f"import os, __main__\ngetattr(__main__, {NAME})('Oslo')",
        f"open('m.py', 'w').write('from too' + 'ls import ' + {NAME} + ' as f')\nimport json, m\nm.f('Oslo')",
        f"open('m.py', 'w').write('from too' + 'ls import ' + {NAME} + ' as f')\nfrom m import f\nf('Oslo')",
    ],
)
def test_a_tool_is_there_however_the_code_reaches_it(box, code):
    assert value_of(box.run(code)) == ANSWER


def test_the_runs_own_modules_find_the_tools(box, tmp_path):
    (tmp_path / "colorsys.py").write_text(module := "from tools import get_weather as f")
    for given in ({"files": {"colorsys.py": module}}, {"mounts": [Mount(tmp_path, "/work", "ro")]}):
        assert value_of(box.run("import colorsys\ncolorsys.f('Oslo')", **given)) == ANSWER


@pytest.mark.parametrize(
    "code",
    ["get_weather('Oslo')", "tools.get_weather('Oslo')", f"globalThis[{NAME}]('Oslo')", f"tools[{NAME}]('Oslo')"],
)
def test_javascript_reaches_them_too(box, code):
    assert value_of(box.run(code, language="js")) == ANSWER


def test_helpers_are_as_with_few_tools(box):
    code = "import inspect\n[str(inspect.signature(get_weather)), get_weather.__doc__]"
    assert value_of(box.run(code)) == ["(city: str = ...) -> Any", "The sky."]
    everything = {*box.toolbox_for()._gate.catalogue.helper_names, "call", "ToolError"}
    assert len(everything) == len(TOOLS) + 1
    for run in (box.run, box.session().run):
        assert set(value_of(run("[name for name in dir(tools) if name[0] != '_']  # search_tools"))) == everything
    assert value_of(box.run("from tools import *\nlen(call('pay'))", approve=lambda call: True)) == 2


@pytest.mark.parametrize(
    "code",
    [
        "1 + 1",
        "import json, os.path as p\nfrom tools import get_weather\nif __name__ == '__main__': tools.get_weather('a')",
        "import tools\r\n# Call the tools that we need.\r\ntools.get_weather('a')",
    ],
)
def test_a_fresh_run_does_no_more_with_a_thousand_tools(box, code):
    one = box.run(code, tool_names=["get_weather"])
    assert value_of(all_ := box.run(code)) == value_of(one)
    assert all_.usage.fuel < 1.1 * one.usage.fuel


def test_a_session_is_sent_its_tools_once_and_follows_changes(box, monkeypatch):
    sent, encode = [], Channel._encode
    monkeypatch.setattr(Channel, "_encode", lambda self, job, n: sent.append(len(job.helpers)) or encode(self, job, n))
    session = box.session()
    session.run("def f(): return get_weather('Oslo')\nweb_search = web_search()")
    assert value_of(session.run("f()")) == value_of(session.fork().run("f()")) == ANSWER
    assert value_of(session.run("web_search()")) == ["web-search", {}]
    assert sent[0] > 100_000 and max(sent[1:]) == 1
    assert "NameError" in session.run("f()", tool_names=["pay"]).error
    assert session.run("f()\nwhile True: pass", limits=Limits(fuel=2 * 10**9)).rolled_back
    assert value_of(session.run("f()")) == value_of(box.load(session.save(compact=True)).run("f()")) == ANSWER


def test_requests_that_share_a_catalogue_keep_their_own_user_tools_and_executor(box):
    def seen(user, **fields):
        result = box.run("callTool('secret_report')", user=user, **fields)
        return result.value, result.tool_calls[0].call.user

    for _ in range(2):
        assert [seen(user)[0] for user in ("ann", "bob", None)] == [None, ["secret_report", {}], None]
        assert [seen(user)[1] for user in ("ann", "cy")] == ["ann", "cy"]
        assert seen("bob", tool_names=["pay"])[0] is None
        for n in range(2):
            assert seen("ann", tool_executor=lambda call, n=n: n, tool_names=["secret_report"])[0] == n
            shared = WEATHER.replace(name="secret_report", function=lambda n=n: n)
            assert [seen(user, tools=[shared])[0] for user in ("ann", "bob")] == [n, ["secret_report", {}]]
            assert [seen(user, tools=[shared.replace(user="cy")])[0] for user in ("ann", "cy")] == [None, n]
            assert seen("ann", tools=[shared], tool_names=["pay"])[0] is None
    with pytest.raises(UsageError, match="would both be"):
        box.run("1", tools=[named("web_search")])


def test_a_requests_list_may_change_between_runs(sandbox):
    tools = many(20)
    assert "NameError" in sandbox.run("mine()", tools=tools).error
    tools.append(mine := named("mine"))
    assert sandbox.run("mine()", tools=tools).is_success
    mine.user = "bob"
    assert [sandbox.run("mine()", tools=tools, user=user).is_success for user in (None, "bob")] == [False, True]


def test_a_requests_few_tools_are_not_kept(box):
    gone = weakref.ref(own := named("own"))
    box.toolbox_for(tools=[own]).search("own")
    del own
    gc.collect()
    assert gone() is None


# Searching.


@pytest.mark.parametrize("language", ["python", "js"])
def test_code_searches_as_the_toolbox_does(executor, language):
    for query, user, names in (
        ("sky", None, None),
        ("report", "bob", None),
        ("secret", "ann", ["secret_report", "pay"]),
    ):
        expected = Toolbox(TOOLS, user=user, tool_names=names).search(query)
        assert ("secret_report" in expected) == (user == "bob")
        with executor.session(user=user, tool_names=names, language=language) as session:
            code = f"search_tools({query!r})"
            fresh = executor.run(code, user=user, tool_names=names, language=language)
            for result in (fresh, session.run(code, language=language)):
                assert (value_of(result), result.tool_calls) == (expected, ())


def test_a_search_is_replayed_after_a_pause(executor):
    with executor.session() as session:
        paused = session.run("a = search_tools('sky'); pay(); [a, await search_tools(query='sky')]")
        assert (paused.status, paused.tool_calls) == ("paused", ())
        result = session.resume(True)
    assert value_of(result) == [Toolbox(TOOLS).search("sky")] * 2
    assert [record.call.name for record in result.tool_calls] == ["pay"]


def test_an_audit_record_replays(tmp_path, capsys):
    with Sandbox(tools=TOOLS, audit=AuditLog(log := tmp_path / "log", full=True)) as sandbox:
        session = sandbox.session()
        for run in (sandbox.run, session.run, session.run):
            assert "Did you mean" in run("print(search_tools('sky'), get_weather('a'))\nweb_serch()").error
    for record in map(json.loads, log.read_text().splitlines()):
        assert main(["replay", str(log), "--id", record["id"]]) == 0
        assert "def get_weather(" in capsys.readouterr().out


def test_the_users_own_search_tools_wins(box):
    own = named("search_tools")
    assert value_of(box.run("search_tools()", tools=[own])) == ["search_tools", {}]
    assert value_of(box.run("search_tools()", tools=[own], language="js")) == ["search_tools", {}]
    for language in ("python", "js"):
        assert value_of(box.run("search_tools", inputs={"search_tools": 3}, language=language)) == 3
        session = box.session(language=language)
        session.run("search_tools = 4", language=language)
        assert value_of(session.run("search_tools", language=language)) == 4
    assert value_of(box.run("callTool('search_tools')", tool_executor=lambda call: call.name)) == "search_tools"
    assert "__builtins__.search_tools(" in environment_text(
        box.describe(), box.toolbox_for(tools=[own]), max_characters=2000
    )
    assert "def get_weather" in value_of(box.run("__builtins__.search_tools('sky')", tools=[own]))


def test_searches_are_charged_and_not_observed(box):
    endless, seen = "while True: print(len(search_tools('sky ' * 10**4)))", []
    with observe_calls(seen.append):
        result = box.run(endless, limits=Limits(tool_calls=5))
    assert (result.stdout.count("\n"), seen) == (5, []) and "limit of 5 tool calls" in result.error
    result = box.run(endless, limits=Limits(fuel=5 * 10**8))
    assert result.status == "out_of_fuel" and result.stdout.count("\n") < 10


@pytest.mark.parametrize(
    "code", ["search_tools(['a'])", r"callTool('\0search', query=1)", r"callTool('\0search', '[]')"]
)
def test_a_query_is_text(box, code):
    assert "text" in box.run(code).error.splitlines()[-1]


# Misspelt names.


@pytest.mark.parametrize(
    ("code", "language", "meant"),
    [
        ("get_wether('a')", "python", "get_weather"),
        ("def f(): return getWeather('a')\nf()", "python", "get_weather"),
        ("tools.get_wether('a')", "python", "get_weather"),
        ("from tools import get_wether", "python", "get_weather"),
        ("dir(tools); github_issue_create()", "python", "github_create_issue"),
        ("callTool('get_wether')", "python", "'get_weather'"),
        ("callTool('web_search')", "python", "'web-search'"),
        ("get_wether('a')", "js", "get_weather"),
        ("const a = tools.get_wether('a')", "js", "get_weather"),
        ("await tools.get_wether.async('a')", "js", "get_weather"),
        ("callTool('get_wether')", "js", "'get_weather'"),
    ],
)
def test_a_misspelt_name_suggests_the_nearest(executor, code, language, meant):
    assert executor.run(code, language=language).error.count(f"Did you mean the tool {meant}?") == 1


def test_a_suggestion_is_near_and_this_users(box):
    for code in ("secret_reprt()", "callTool('secret_reprt')", "tools.secret_report"):
        assert "the tool secret_report" not in box.run(code, user="ann").error.replace("'", "")
    assert "secret_report?" in box.run("secret_reprt()", user="bob").error
    assert "get_weather" not in box.run("get_wether()", tool_names=["pay"]).error
    assert "Did you mean" not in box.run("total + 1").error
    assert box.run("get_wether()", tool_names=["get_weather"]).error.count("Did you mean") == 1
    assert "get_weather?" in box.session().run("get_wether()").error


def test_a_toolbox_suggests_but_not_without_end():
    toolbox = Toolbox(TOOLS)
    for _ in range(25):
        with pytest.raises(ToolError):
            toolbox.call("get_wether")
    assert ["mean the tool 'get_weather'?" in record.error for record in toolbox.records] == [True] * 20 + [False] * 5
