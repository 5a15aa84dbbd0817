import asyncio
import json
import threading

import pytest
from agent_scripts import code, codeact, final, told

from runtimes import EventType, ModelResponse
from runtimes.codeact.replies import Broken, Code, Final, parse_reply
from wasm_sandbox import CodeExecutionResult, Limits, Sandbox, Tool, ToolCall, UsageError

both_modes = pytest.mark.parametrize("react", [False, True])


@pytest.mark.parametrize(
    ("source", "answer"),
    [
        ("print('out'); return 'explicit'", "explicit"),
        ("print('out'); __codeact_result = {'a': 1}", '{"a": 1}'),
        ("print('out'); 'last'", "out"),
        ("'last'", "last"),
        ("x = 1", "{}"),
        ("print('out'); return ''", ""),
    ],
)
def test_success_ends_the_run_or_is_the_answer_at_the_last_step(source, answer):
    for react, status in ((False, "ok"), (True, "max_steps")):
        result = codeact([code(source)], react=react, max_steps=1)[0].run("q")
        assert (result.status, result.output, result.steps) == (status, answer, 1)


def test_with_react_success_goes_back_to_the_model():
    agent, model = codeact([code("print('a'); weather('Oslo')"), code("2"), final("done")], react=True)
    result = agent.run("q")
    assert (result.status, result.output, result.steps) == ("ok", "done", 3)
    assert told(model, 1) == r'CODE_RESULT: {"result":"{\"high\": 4}","stdout":"a\n"}'
    assert model.prompts[1].messages[-1].role == "system"


@both_modes
def test_a_failure_is_repaired_and_lists_the_calls_that_were_made(react):
    agent, model = codeact([code("weather('Oslo'); weather('Atlantis')"), code("'fixed'"), final("fixed")], react=react)
    result = agent.run("q")
    report = json.loads(told(model, 1).removeprefix("CODE_ERROR: "))
    assert report["error"].endswith("ToolError: no such city")
    assert report["completed_tool_calls"] == ['weather({"city":"Oslo"})']
    assert (result.output, [record.outcome for record in result.tool_calls]) == ("fixed", ["ok", "failed"])


@both_modes
@pytest.mark.parametrize(
    ("options", "steps"), [({"max_repairs": 0}, 1), ({"max_repairs": 2}, 3), ({"max_steps": 2}, 2)]
)
def test_a_failure_with_no_repair_left_is_the_answer(react, options, steps):
    result = codeact([code("1 / 0")] * 9, react=react, **options)[0].run("q")
    assert (result.status, result.steps) == ("error", steps)
    assert result.output.startswith("CODE_ERROR: Traceback")


@both_modes
def test_cancelling_ends_the_run(react):
    cancel = threading.Event()
    agent, _ = codeact([code("stop()\nwhile True: pass")], react=react, tools=[Tool(lambda: cancel.set(), name="stop")])
    assert agent.run("q", cancel=cancel).status == "cancelled"


@both_modes
def test_an_executor_that_pauses_ends_the_run(react):
    class Pausing:
        def execute(self, request):
            return CodeExecutionResult(error="waiting", status="paused")

    events = list(codeact([code("1")], react=react, executor=Pausing())[0].stream("q"))
    assert (events[-1].type, events[-1].payload.status) == (EventType.PAUSED, "paused")


@both_modes
def test_an_executor_that_raises_reaches_the_caller(react):
    class Failing:
        def execute(self, request):
            raise OSError("down")

    events = []
    with pytest.raises(OSError, match="down"):
        codeact([code("1")], react=react, executor=Failing(), listeners=[events.append])[0].run("q")
    assert [event.type for event in events[-2:]] == [EventType.STEP_END, EventType.ERROR]


def test_the_user_rewrite_and_the_whitelist_reach_the_code():
    def who(call: ToolCall):
        return call.qualified_name

    agent, model = codeact([code("try: callTool('weather', city='x')\nexcept ToolError: return who()")])
    result = agent.run("q", user="alice", tools=[who, Tool(who, name="his", user="bob")], tool_names=["who", "his"])
    assert result.output == "user_alice_tool_who"
    assert [name for name in ("who(", "his(", "weather(") if name in model.prompts[0].system] == ["who("]


def test_the_instructions_describe_what_the_code_has():
    agent, model = codeact(["plain"], executor=Sandbox(limits=Limits(timeout=7), packages=["jinja2"]))
    assert agent.run("q", inputs={"n": 1}, files={"a.csv": ""}).output == "plain"
    for part in ("def weather(city: str)", "Today's high.", "n (int)", '"a.csv"', "7 s", "Jinja2", "__codeact_result"):
        assert part in model.prompts[0].system
    assert model.prompts[0].tools == ()


def test_files_carry_over_from_step_to_step():
    steps = [code("open('b', 'w').write(open('a').read() * n)"), code("open('b').read()")]
    result = codeact(steps, react=True, max_steps=2)[0].run("q", files={"a": "x"}, inputs={"n": 2})
    assert (result.output, result.files) == ("xx", {"b": b"xx"})


def test_a_cut_off_reply_is_repaired_and_is_never_the_answer():
    cut = ModelResponse('{"type":"code","code":"pri', finish_reason="length")
    agent, model = codeact([cut, code("1")])
    assert agent.run("q").output == "1"
    assert "cut off" in told(model)
    assert '"type"' not in codeact([cut], max_steps=1)[0].run("q").output


def test_large_output_is_cut_to_fit_a_prompt():
    agent, model = codeact([code("print('x' * 500_000)"), final("")], react=True)
    agent.run("q")
    assert len(told(model)) < 10_000


def test_the_deadline_stops_the_guest():
    agent, _ = codeact([code("while True: pass")], timeout=0.2)
    assert asyncio.run(agent.arun("q")).status == "timeout"


@pytest.mark.parametrize(
    ("reply", "action"),
    [
        (f"Sure, with {{}} here:\n```json\n{code('1')}\n```\nDone.", Code("python", "1")),
        ('{"type":"code","code":"a = 1\r\nb = 2"}', Code("python", "a = 1\nb = 2")),
        ('\ufeff{"Type":"CODE","Language":"JS","Code":"1"}', Code("js", "1")),
        ("Here:\n```Python\nprint({'a': 1})\n```", Code("python", "print({'a': 1})\n")),
        ("```\nx = 1\n```", Code("python", "x = 1\n")),
        (code("```python\nx = 1\n```"), Code("python", "x = 1\n")),
        (f"<think>{final('no')}</think>{final('yes')}", Final("yes")),
        (f"Maybe {code('wipe()')}? No.\n</think>\n{final('no')}", Final("no")),
        ('It is {"language":"French","code":"fr"}.', Final('It is {"language":"French","code":"fr"}.')),
        ('{"action":"code","code":"1"}', Code("python", "1")),
        ('{"type":"final","output":[1]}', Final("[1]")),
        ("The set {1, 2} has two items.", Final("The set {1, 2} has two items.")),
        ('{"warmest": "Rome"}', Final('{"warmest": "Rome"}')),
    ],
)
def test_replies_as_models_write_them(reply, action):
    assert parse_reply(reply) == action


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "{",
        '{"code":"print(1)"}',
        '{type: "code", code: "1"}',
        '{"type":"final_answer","answer":"1"}',
        '<tool_call>{"name":"f"}</tool_call>',
        "```python\na = 1\n```\n```python\nprint(a)\n```",
        '{"type":"code"}',
        '{"type":"final"}',
        "{'type': 'code', 'code': '1'}",
        "```python\nprint(",
        '{"a":' * 9999,
    ],
)
def test_broken_replies(reply):
    assert isinstance(parse_reply(reply), Broken)


def test_a_file_may_become_a_folder():
    steps = [
        "open('a', 'w').write('1')",
        "import os; os.remove('a'); os.mkdir('a'); open('a/b', 'w').write('2')",
        "open('a/b').read()",
    ]
    result = codeact(map(code, steps), react=True, max_steps=3)[0].run("q")
    assert (result.output, result.files) == ("2", {"a/b": b"2"})


def test_stateful_keeps_variables_through_errors_and_rollbacks():
    steps = ["while True: pass", "n += 1; import os; os.remove('a'); 1 / 0", "[n, os.listdir()]"]
    agent, _ = codeact(map(code, steps), stateful=True, executor=Sandbox(limits=Limits(fuel=10**9)))
    assert agent.run("q", inputs={"n": 1}, files={"a": ""}).output == "[2, []]"


def test_stateful_needs_sessions():
    agent, model = codeact(["x"], stateful=True, executor=type("Plain", (), {"execute": print})())
    with pytest.raises(UsageError, match="sessions"):
        agent.run("q")
    assert not model.prompts
