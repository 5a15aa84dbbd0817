"""A model's reply to CodeAct: built from reasoning sections and an ending, or from any objects and pieces.

Oracle: nothing inside a reasoning section is ever followed, so a built reply gives its ending's action or is sent back.
One whose reasoning is well formed is not sent back. Any reply gives an action whose fields are text, and the same action
with Windows line ends.
"""

import json

from choices import Choices, random_inputs

from runtimes.codeact.replies import Broken, Code, Final, parse_reply
from runtimes.reading.reasoning import answer_in, ends_in_reasoning
from targets._documents import Document

REPLIES, REASONING = "runtimes/codeact/replies.py", "runtimes/reading/reasoning.py"
COVERS = [REPLIES, "runtimes/reading/*.py"]
FAULTS = [
    (REASONING, "pieces.clear()", "pass"),
    (REASONING, "if opening is None:\n                pieces.append", "if True:\n                pieces.append"),
    (REPLIES, "if not isinstance(code, str) or not code.strip():", "if not code:"),
]
LONGEST = 24
SECTIONS = [
    ("<think>", "</think>"),
    ("<Thinking>", "</THINKING>"),
    ('<thought step="1">', "</thought>"),
    ("<reasoning>", "</reasoning>"),
    ("<|thinking|>", "<|/thinking|>"),
    ("[THINK]", "[/THINK]"),
    ("◁think▷", "◁/think▷"),
    ("<|channel>thought\n", "<channel|>"),
    ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
]
PIECES = ['{"type":', '"code"', '"final"', ',"code":', ',"output":', ',"language":', '"x"', '" x"', '"js"', "null", "1"]
PIECES += [
    "{",
    "}",
    "[",
    "]",
    '"',
    "'",
    "'''",
    "\\",
    "\n",
    " ",
    "    ",
    "\t",
    "#",
    "> ",
    "- ",
    "1. ",
    "$",
    "1e999",
    ":",
]
PIECES += ["```", "````", "~~~", "`", "```python\n", "\n```\n", "```json\n", "```think\n", "python", "js", "md", "bash"]
PIECES += ["<think>", "</think>", "[THINK]", "[/THINK]", "<|channel|>analysis", "<|end|>", "<reason>", "</reason>"]
PIECES += ["\\b", "\\frac", "\\nu", "\\u", "\\n", "\\t", "\\\\", "\\'", "\\d", "\\ud83d", '\\"', "r'", "re.sub(", "C:"]
PIECES += ['{"type":"code","code":"', '{"type":"final","output":"', '{"code":"', '"}', '{"type":"code","code":']
PIECES += ["print(1)", "import os", "f()", "x", "Final answer:", "<tool_call>", " tag", "List<Thought>", "\ufeff"]


def code(source):
    return json.dumps({"type": "code", "code": source})


def final(output):
    return json.dumps({"type": "final", "output": output})


def drafts(opening, closing):
    """What reasoning may hold, whole or broken."""
    return [
        *("Hmm, it's hard.", 'a 5" nail', "`", "{", "```", "~~~", "# note", "> ", "'''"),
        *(DRAFT, "```py draft()```", "```\ndraft()\n```", "~~~python\ndraft()\n~~~", "```python\ndraft("),
        *(code("draft()"), final("draft"), f"```json\n{code('draft()')}\n```", '{"type":"code","code":"draft('),
        *(f"`{closing}`", code(f"draft({closing!r})"), f"```python\ndraft()  # {closing}\n```"),
        f"\n{opening}Or {code('draft()')}{closing}\n",
    ]


DRAFT = "```python\ndraft()\n```"
DRAFTS = {section: drafts(*section) for section in SECTIONS}
WELL_FORMED = {"So:", "Hmm, it's hard.", DRAFT, code("draft()"), final("draft")}
ENDINGS = [
    ("```python\nf()\n```", Code("python", "f()\n")),
    (code("f()"), Code("python", "f()")),
    (final("Four."), Final("Four.")),
    ("", None),
    (f"\n<think>{DRAFT}", None),
]

_TEXTS = ["code", "final", "final_answer", "action", "output", "js", DRAFT, " f()\n g()"]
OBJECTS = [
    Document(fields, _TEXTS) for fields in ({"type": "code", "code": "f()", "language": "py"}, json.loads(final("a")))
]


def seeds():
    return random_inputs(200, LONGEST)


def built(choices):
    """Reasoning sections, and whether they leave no doubt about where they end."""
    reply, is_well_formed = "", True
    for number in range(choices.pick([1, 1, 2, 3])):
        opening, closing = section = choices.pick(SECTIONS)
        parts = ["So:", *(choices.pick(DRAFTS[section]) for _ in range(1 + choices.below(4)))]
        is_opened_by_template = number == 0 and choices.one_in(3)
        reply += "" if is_opened_by_template else opening
        ends = [choices.pick("\n\n ") for _ in parts]
        reply += "".join(part + end for part, end in zip(parts, ends, strict=True)) + closing + choices.pick(["", "\n"])
        is_well_formed &= WELL_FORMED.issuperset(parts) and " " not in ends
    return reply, is_well_formed


def check(data):
    choices = Choices(data)
    if choices.flag():
        ending, meant = choices.pick(ENDINGS)
        reasoning, is_well_formed = built(choices)
        action = parse_reply(reply := reasoning + ending)
        may_be_sent_back = meant is None or not is_well_formed
        assert action == meant or (may_be_sent_back and isinstance(action, Broken)), (reply, action)
        return
    how = choices.byte()
    reply = json.dumps(choices.pick(OBJECTS).changed(choices)) if choices.one_in(4) else ""
    reply += "".join(PIECES[byte] if byte < len(PIECES) else chr(byte - len(PIECES)) for byte in choices.rest())
    action = parse_reply(reply)
    assert all(isinstance(field, str) for field in vars(action).values()), reply
    if how % 8 == 0 and "\r" not in reply:
        assert parse_reply(reply.replace("\n", "\r\n")) == action, reply
    elif how % 8 == 1:
        assert len(answer_in(reply)) <= len(reply), reply
        assert isinstance(action, Broken) or not ends_in_reasoning(reply), reply
