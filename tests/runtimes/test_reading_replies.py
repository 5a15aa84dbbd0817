import json
import random

import pytest
from agent_scripts import code, codeact, final, told

from runtimes import Agent, DeepResearchRuntime, ModelResponse, ModelToolCall, Planner, ScriptedModel
from runtimes.codeact.replies import Broken, Code, Final, parse_reply

SECTIONS = [
    ("<think>", "</think>"),
    ("<Thinking>", "</THINKING>"),
    ('<thought step="1">', "</thought>"),
    ("<reasoning>", "</reasoning>"),
    ("<seed:think>", "</seed:think>"),
    ("<thought_process>", "</thought_process>"),
    ("<internal_reasoning>", "</internal_reasoning>"),
    ("<chain_of_thought>", "</chain_of_thought>"),
    ("<|thinking|>", "<|/thinking|>"),
    ("[THINK]", "[/THINK]"),
    ("◁think▷", "◁/think▷"),
    ("<|begin_of_thought|>", "<|end_of_thought|>"),
    ("<|START_THINKING|>", "<|END_THINKING|>"),
    ("<|channel>thought\n", "<channel|>"),
    ("<unused94>thought\n", "<unused95>"),
    ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
]
DRAFT, REAL = "```python\nmark('draft')\n```", "```python\nmark('a')\n```"


def run(reply):
    """The calls that the reply makes in the real guest, the result, and the model."""
    made = []

    def mark(text: str) -> None:
        made.append(text)

    agent, model = codeact([reply, final("again")], tools=[mark])
    return made, agent.run("q"), model


@pytest.mark.parametrize(
    ("reply", "calls"),
    [
        (f"<thinking>\nMaybe:\n{DRAFT}\nNo.\n</thinking>\n" + code("mark('a')"), ["a"]),
        ("```python\ntext = '''a\n</think>\nb'''\nmark(str(len(text)))\n```", ["12"]),
        ("````python\ndoc = '''\n```python\nx = 1\n```\n'''\nmark('outer')\n````", ["outer"]),
        (f"I will check. {REAL}", ["a"]),
        ("```tool_code\nmark('a')\n```", ["a"]),
        ("~~~IPython\nmark('a')\n~~~", ["a"]),
        ("```python\n{name: mark(name) for name in ['a']}\n```", ["a"]),
        (r"""{"type":"code","code":"import re\nmark(re.findall(r'\b\d+\b', 'a1 22')[0])"}""", ["22"]),
        (
            r"""{"type":"code","code":"mark('\frac \theta')\nmark(r'$\nu \times$')"}""",
            [r"\frac \theta", r"$\nu \times$"],
        ),
    ],
)
def test_the_code_that_was_meant_runs(reply, calls):
    made, result, _ = run(reply)
    assert (made, result.status, result.steps) == (calls, "ok", 1)


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("[THINK]I could send " + code("mark('draft')") + " but I know it.[/THINK]" + final("Four."), "Four."),
        (f"You would write:\n{DRAFT}\n{final('Call mark.')}", "Call mark."),
        (f"{final('Call mark.')}\nLike this:\n{DRAFT}", "Call mark."),
        (f"{DRAFT}\nNo.</think>Four.", "Four."),
        (f'{DRAFT}\nJust say "Four"</think>"Four"', '"Four"'),
        (f"[Thought] I know it.\n{final('Four.')}", "Four."),
        (f"```thinking\n{code('1')}\n```\nFour.", "Four."),
        (f"analysisWe could {code('1')}assistantfinalFour.", "Four."),
        (f"Here are my reasoning steps:\n{DRAFT}\n[BEGIN FINAL RESPONSE]\nFour.\n[END FINAL RESPONSE]", "Four."),
        (final("a\n</think>\nb <think>"), "a\n</think>\nb <think>"),
        (final(DRAFT), DRAFT),
    ],
)
def test_an_answer_runs_nothing(reply, answer):
    made, result, _ = run(reply)
    assert (made, result.status, result.output) == ([], "ok", answer)


@pytest.mark.parametrize(
    "reply",
    [
        "Models write <think> and </think> around it.",
        "It ends at `</think>`, as in `text.split('a</think>')`.",
        "<error><reason>late</reason></error>",
        "<result>\n<reasoning>Clear prose</reasoning>\n<score>3</score>\n</result>",
        "Have it write this:\n<thinking>\nsteps\n</thinking>\nand then answer.",
        "It looks so.\n\n    <think>a</think>\n\nThat is all.",
        "It always ends with **</think>** there.",
        "Split at the closing mark (</think>) first.",
        "<think> is a tag that Qwen uses.",
        "Here are my reasoning steps:\n1. Add.\nSo it is 4.",
        "Like this:\n```xml\n<think>a</think>\n```",
        "```Paris``` is the capital.",
        "Use a ```python block for that.",
        "It printed:\n```\n4\n```",
        f"````markdown\n{DRAFT}\n````",
        '```\n{"a": 1}\n```',
    ],
)
def test_prose_that_only_shows_marks_or_fences_stays_whole(reply):
    assert parse_reply(reply) == Final(reply)
    assert Agent(ScriptedModel([reply])).run("q").output == reply


@pytest.mark.parametrize(
    ("reply", "source"),
    [
        ("```python f()```", "f()"),
        ("Now: ```py f()``` and we see.", "f()"),
        ("```f()```", "f()"),
        ("It is a List<Thought> here.\n```python\nf()\n```", "f()"),
        (f"```text\n{code('f()')}\n```", "f()"),
        ("Answer:\n```python\nf()\n```\nThe final answer is what it returns.", "f()"),
        ("```python x = 1\nf(x)\n```", "x = 1\nf(x)"),
        ('```python title="a.py"\nf()\n```', "f()"),
        ("```python\nf()```", "f()"),
        ("```python\nf()\n``` Done.", "f()"),
        ("```\n{f() for _ in 'a'}\n```", "{f() for _ in 'a'}"),
        ("1. ```python\n   if x:\n       f()\n   ```", "if x:\n    f()"),
        ("1. Run:\n\n     ```python\n     f()\n     ```", "f()"),
        ("> ```python\n> f()\n> ```", "f()"),
        ("So:\n  ```python\nif x:\n  f()\n  ```", "if x:\n  f()"),
        ("```python\nx = '''\n    ```\n'''\n```", "x = '''\n    ```\n'''"),
        ("```python\nf()  # up to </think>\n```", "f()  # up to </think>"),
        ("```js\nf(/<think>/, `\n</think>`)\n```", "f(/<think>/, `\n</think>`)"),
        (f"```python\nx = {final('a')}\n```", f"x = {final('a')}"),
        (f"```python\n{code('f()')}\n```", "f()"),
        (f"{code('f()')}\n{code('f()')}", "f()"),
        ("<think>```python\ng(\n</think>\n```\nf()\n```", "f()"),
        ("```python\n" + "f()\n" * 50_000 + "```", "f()\n" * 49_999 + "f()"),
    ],
    ids=lambda text: text[:40],
)
def test_fences_as_models_write_them(reply, source):
    action = parse_reply(reply)
    assert isinstance(action, Code)
    assert action.code.rstrip("\n") == source


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (f"<think>{DRAFT}", "never closed"),
        (f"<think>{DRAFT}</think>", "nothing but reasoning"),
        (f"So I <think> {DRAFT}", "which part of it is reasoning"),
        ("```python\nmark('draft')  # no</think>\n```\nmark('a')\n```", "which part of it is reasoning"),
        (f"Send it so:\n```bash\ncurl -d '{code('mark(chr(97))')}'\n```", "inside another"),
        (f"````markdown\n{code('mark(chr(97))')}\n````", "inside another"),
        (f"{DRAFT}\n{REAL}", "several code blocks"),
        (code("mark('a')") + final("b"), "several JSON objects"),
        (f'{DRAFT}\n{{"type":"final","output":"Call', "cut off"),
        (f"{DRAFT}\n{{'type': 'final', 'output': 'a'}}", "not valid JSON"),
        (f"{DRAFT}\nFinal answer: call mark.", "both"),
        (f"{DRAFT}\n## Final Answer\n4", "both"),
        (f"{DRAFT}\nSo the final answer is 4.", "both"),
        (f"{DRAFT}\n<answer>4</answer>", "both"),
        ('{"type":"final","output":"Send ' + code("mark('a')") + '"}', "broken"),
        (r'{"type":"final","output":"x \to y"}', "two ways"),
        (r"""{"type":"code","code":"mark('\bword')"}""", "two ways"),
    ],
)
def test_an_ambiguous_reply_runs_nothing_and_goes_back_with_the_reason(reply, reason):
    made, result, model = run(reply)
    assert (made, result.output) == ([], "again")
    assert reason in told(model)


def drafts(opening, closing):
    """What reasoning may hold, whole or broken. All of its code has the word "draft"."""
    return [
        *("Hmm, it's hard.", 'a 5" nail', "`", "{", "```", "~~~", "# note", "> ", "'''"),
        *(DRAFT, "```py draft()```", "```\ndraft()\n```", "~~~python\ndraft()\n~~~", "```python\ndraft("),
        *(code("draft()"), final("draft"), f"```json\n{code('draft()')}\n```", '{"type":"code","code":"draft('),
        *(f"`{closing}`", code(f"draft({closing!r})"), f"```python\ndraft()  # {closing}\n```"),
        f"\n{opening}Or {code('draft()')}{closing}\n",
    ]


def test_nothing_in_a_reasoning_section_is_ever_followed():
    """The oracle is how each reply was put together."""
    choose, followed = random.Random(17), 0
    endings = {REAL: Code("python", "mark('a')\n"), code("f()"): Code("python", "f()"), final("Four."): Final("Four.")}
    for _ in range(2000):
        reply = ""
        for number in range(choose.randint(1, 3)):
            opening, closing = choose.choice(SECTIONS)
            parts = choose.choices(drafts(opening, closing), k=choose.randint(1, 5))
            is_opened_by_template = number == 0 and choose.random() < 0.3
            body = "".join(part + choose.choice(["\n", "\n", " "]) for part in ["So:", *parts])
            reply += ("" if is_opened_by_template else opening) + body + closing + choose.choice(["", "\n"])
        ending = choose.choice([*endings, "", f"\n{choose.choice(SECTIONS)[0]}{DRAFT}"])
        reply += ending
        if choose.random() < 0.2:
            reply = "\ufeff" + reply.replace("\n", "\r\n")
        action = parse_reply(reply)
        assert isinstance(action, Broken) or action == endings.get(ending), reply
        followed += not isinstance(action, Broken)
    assert followed > 1000  # of about 1,200 that have an action, so refusing all does not pass


def echoed(arguments):
    """What the tool got from a native call, or the error that the model got."""

    def echo(text: str) -> str:
        return text

    model = ScriptedModel([ModelToolCall("echo", arguments), "done"])
    Agent(model, tools=[echo]).run("q")
    return told(model)


@pytest.mark.parametrize(
    "text",
    [
        r"It is \frac{1}{2}",
        r"\theta \times \nabla f \left( \beta \right) \neq \rho",
        r"\sqrt{2} \underline{a} \text{m} \boxed{1}",
        r"$\nu \to 0$",
        r"\bword\b \d+",
    ],
)
def test_a_lone_backslash_stays_a_backslash(text):
    for written in (f'"{text}"', json.dumps(text)):
        assert parse_reply(f'{{"type":"final","output":{written}}}') == Final(text)
        assert echoed(f'{{"text":{written}}}') == text


@pytest.mark.parametrize(
    "text", ["a\nbar", "a\tb\to\r\n", "x = 1\nu = 2\ni = 3\neq = 4", "if a:\n\text = 1", "é\n$5\ne.g. $6", "\\nu\nu"]
)
def test_real_newlines_and_tabs_stay(text):
    assert parse_reply(final(text)) == Final(text)
    assert parse_reply(code(text)) == Code("python", text)
    assert echoed(json.dumps({"text": text})) == text


@pytest.mark.parametrize(
    "text",
    [
        "lo, hi = 0, 9\nmid = (lo + hi) // 2",
        "# halve it\nmid = 4\nparallel = True\nleq = 1",
        "a = s.replace('$', '')\ni = 0\nb = s.strip('$')",
        "a = '$5'\nu = 2\nb = 'x$'",
        "price ($)\ne-mail\ncost ($)",
        "Steps: \ni. first \ne.g. this  \nu too",
        "name\tau\tnz",
        "one\fTwo",
    ],
)
def test_ordinary_lines_are_not_taken_for_latex(text):
    assert parse_reply(final(text)) == Final(text)
    assert echoed(json.dumps({"text": text})) == text
    if "\f" not in text:
        assert parse_reply(code(text)) == Code("python", text)


def test_code_has_no_latex_outside_its_strings_and_comments():
    source = "if x:\n\tau = 1\n\tan(3)\nabla = 2"
    assert parse_reply(code(source)) == Code("python", source)


@pytest.mark.parametrize("text", [r"\alpha\nu", r"C:\temp\new", r"C:\Users\tom", r"\begin{matrix} a \\ b", r"a\fpage"])
def test_an_escape_with_two_readings_is_refused(text):
    assert "two ways" in parse_reply(f'{{"type":"final","output":"{text}"}}').problem
    assert "two ways" in echoed(f'{{"text":"{text}"}}')


@pytest.mark.parametrize(("opening", "closing"), SECTIONS)
def test_the_other_runtimes_leave_reasoning_out(opening, closing):
    model = ScriptedModel([f"{opening}\n1. Draft\n{closing}\n1. Real", f"{opening}Five?{closing}\nFour."])
    result = Agent(model, runtime=DeepResearchRuntime(planner=Planner.from_model())).run("q")
    assert (told(model), result.output) == ("Plan:\n1. Real", "Four.")


def test_react_keeps_marks_that_were_asked_for_and_fails_on_reasoning_alone():
    reply = "<reasoning>2 + 2</reasoning>Four."
    assert Agent(ScriptedModel([reply]), instructions="Explain in <reasoning> tags.").run("q").output == reply
    assert Agent(ScriptedModel(["<think>Five?"])).run("q").status == "error"


def test_a_native_call_from_within_reasoning_is_not_made():
    model = ScriptedModel([ModelResponse("<think>Maybe", tool_calls=[ModelToolCall("wipe")]), "No."])

    def wipe() -> None: ...

    assert Agent(model, tools=[wipe]).run("q").tool_calls == ()
    assert "still open" in told(model)


@pytest.mark.parametrize("piece", ['{"', '{"a":"', "```\n", "```python\n", "> ```py\nx\n", "``` a "])
def test_a_reply_that_would_be_read_again_and_again_is_refused(piece):
    assert "too many" in parse_reply(piece * (2**16 // len(piece))).problem


def test_code_in_a_reply_that_was_cut_off_may_be_a_draft_and_does_not_run():
    cut = ModelResponse("I could try\n```python\nweather('Oslo')\n```\nbut first", finish_reason="length")
    agent, model = codeact([cut, final("done")], react=True)
    result = agent.run("q")
    assert (result.output, result.tool_calls) == ("done", ())
    assert "cut off" in model.prompts[1].messages[-1].content


@pytest.mark.parametrize(
    "start", ["import os, re", "import numpy as np", "from a.b import c", "async def f(", "print(1)"]
)
def test_bare_code_is_neither_run_nor_the_answer(start):
    assert isinstance(parse_reply(start), Broken) and isinstance(parse_reply(f"{start}\r\nx = 1"), Broken)


@pytest.mark.parametrize(
    "reply", ["import duties rose by 4%", "print(x) shows x.", "O(n)", "from Oslo import tolls apply."]
)
def test_prose_that_starts_like_code_is_the_answer(reply):
    assert parse_reply(reply) == Final(reply)
