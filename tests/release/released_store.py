"""Run under the release, this stores every format in the working folder. The tests import the values that it stores."""

import json
from pathlib import Path

from runtimes import (
    Agent,
    CodeActRuntime,
    DeepResearchRuntime,
    Message,
    ModelResponse,
    ModelToolCall,
    ReActRuntime,
    ScriptedModel,
    SQLiteMemory,
    TokenUsage,
)
from wasm_sandbox import AuditLog, Mount, Sandbox, Tool, ToolCall

KEY, USER = "a secret", "zoë"
FILES = {"notes/día.txt": "línea\n".encode(), "empty": b"", "data.bin": bytes(range(256)) * 1000}
STATE = """
import decimal, os, random, sqlite3
class Account:
    def __init__(self, cents): self.cents = cents
account, price, large = Account(1250), decimal.Decimal("19.99"), list(range(200_000))
squares = (n * n for n in range(9)); next(squares)
random.seed(7)
database = sqlite3.connect("shop.db")
database.executescript("create table item (name); insert into item values ('tea'), ('茶')")
reader = open("data.bin", "rb", buffering=0); reader.read(10)
os.mkdir("hollow"); open("/tmp/scratch", "w").write("kept")
os.chdir("notes")
"""
PAUSING = """
import asyncio, time
print("before")
rate, drawn, now, listed = look_up("rate"), os.urandom(8).hex(), time.time(), open("/data/prices.txt").read()
note(drawn, now)
paid = await asyncio.gather(pay(10 * rate), pay(7))
print("after")
paid, drawn, now, listed, account.cents
"""
WRITING = """
open("/draft/old.txt", "a").write("+"); open("/out/old.txt", "a").write("+"); os.remove("/out/gone.txt")
open("/out/paid.txt", "w").write(pay(5))
open("/draft/kept.txt").read(), open("/draft/old.txt").read()
"""
RECORDED = {
    "python": "import random, time, uuid\nprint(uuid.uuid4(), random.random(), time.time(), look_up(word), input(), open('a.txt').read(), open('/data/prices.txt').read())\n[1, 'é']",
    "js": "console.log(Math.random(), Date.now(), look_up(word)); [1, 'é']",
    "failure": "print(look_up('rate')); pay(1)",
}
CONVERSATIONS = {
    (USER, "1"): [
        Message("system", "Plan: look"),
        Message("user", "Was kostet 茶?\n\0'\""),
        Message(
            "assistant",
            "",
            tool_calls=[ModelToolCall("look_up", '{"word": "茶"}', "c1"), ModelToolCall("pay", "{broken", "c2")],
            provider_data={"thinking": [{"signature": "abc", "n": 1.5}]},
        ),
        Message("tool", "3", tool_call_id="c1"),
        Message("tool", "TOOL_ERROR: {}", tool_call_id="c2"),
        Message("assistant", "Drei."),
    ],
    (USER, "2"): [Message("user", "another")],
    (None, "1"): [Message("user", "nobody's")],
}


def tools(calls):
    """Each appends its name and arguments to `calls`."""

    def look_up(word: str) -> int:
        calls.append(["look_up", word])
        return 3

    def note(drawn: str, now: float) -> None:
        calls.append(["note", drawn, now])

    def pay(amount: int, call: ToolCall) -> str:
        calls.append(["pay", amount, call.id])
        return f"paid {amount}"

    return [look_up, note, Tool(pay, needs_approval=True)]


def code(text):
    return json.dumps({"type": "code", "code": text})


def agent_scripts():
    """For each kind of paused run, its runtime and what the model says up to the pause."""
    usage = TokenUsage(11, 5)
    native = [
        ModelResponse("Looking.", tool_calls=[ModelToolCall("look_up", '{"word": "rate"}', "c1")], usage=usage),
        ModelResponse(tool_calls=[ModelToolCall("pay", '{"amount": 30}', "c2")], usage=usage, provider_data={"a": [1]}),
    ]

    def written(*programs):
        return [ModelResponse(code(program), usage=usage) for program in programs]

    first = "rate = look_up('rate'); open('rate.txt', 'w').write(str(rate))"
    return {
        "react": (ReActRuntime(), native),
        "research": (DeepResearchRuntime(), native),
        "codeact": (CodeActRuntime(react=True), written(first, "pay(count * int(open('rate.txt').read()))")),
        "stateful": (CodeActRuntime(react=True, stateful=True), written(first, "pay(count * rate)")),
    }


def pending(result):
    return [[call.id, call.name, call.user, call.arguments] for call in result.pending]


def store_sessions(mount, facts):
    calls = []
    sandbox = Sandbox(tools=tools(calls), mounts=[mount])
    session = sandbox.session()
    assert session.run(STATE, files=FILES).is_success
    Path("whole").write_bytes(session.save())
    Path("compact").write_bytes(session.save(compact=True))

    session = sandbox.session(user=USER)
    assert session.run(STATE, files=FILES).is_success
    Path("signed").write_bytes(session.save(key=KEY))
    facts["paused"] = pending(session.run(PAUSING))
    facts["noted"] = calls[-1][1:]
    Path("paused").write_bytes(session.save(key=KEY))

    session = sandbox.session(language="js")
    assert session.run("const seen = new Map([['é', 2n ** 70n]]); let n = 0; const next = () => ++n; next()").is_success
    Path("js").write_bytes(session.save(key=KEY))
    facts["js-paused"] = pending(session.run("[look_up('rate'), pay(next())]"))
    Path("js-paused").write_bytes(session.save(key=KEY))

    session = Sandbox(packages=["python-dateutil"], preload=["dateutil.parser"]).session()
    assert session.run("import dateutil.parser; day = dateutil.parser.parse('29 Feb 2024')").is_success
    Path("packages").write_bytes(session.save(key=KEY))


def writable_mounts(folder):
    return [Mount(folder / "draft", "/draft", "overlay"), Mount(folder / "out", "/out", "rw")]


def store_unsaved_writes():
    for name in ("draft/old.txt", "out/old.txt", "out/gone.txt"):
        (file := Path("writable", name)).parent.mkdir(parents=True, exist_ok=True)
        file.write_text("old")
    session = Sandbox(tools=tools([]), mounts=writable_mounts(Path("writable"))).session()
    assert session.run("import os; open('/draft/kept.txt', 'w').write('kept')").is_success
    assert session.run(WRITING).status == "paused"
    Path("writing").write_bytes(session.save(key=KEY))


def store_agents(facts):
    for name, (runtime, replies) in agent_scripts().items():
        model = ScriptedModel([*replies, "Paid."])
        agent = Agent(model, tools=tools([]), runtime=runtime, state_key=KEY)
        given = {"inputs": {"count": 10}, "files": FILES} if isinstance(runtime, CodeActRuntime) else {}
        paused = agent.run("Pay the bill", user=USER, **given)
        Path(f"agent-{name}").write_bytes(paused.state)
        # How the release itself goes on is what today's code is held to.
        facts[f"agent-{name}"] = {"pending": pending(paused), **resumed(agent, model, paused.state)}


def resumed(agent, model, state):
    result = agent.resume(state, True, user=USER)
    messages = [
        [said.role, said.content, said.tool_call_id, [vars(call) for call in said.tool_calls], said.provider_data]
        for said in model.prompts[-1].messages
    ]
    return {
        "ending": [result.status, result.output, result.steps, result.usage.total_tokens],
        "calls": [[record.call.name, record.call.arguments, record.outcome] for record in result.tool_calls],
        "files": {name: content.hex() for name, content in result.files.items()},
        "messages": messages,
    }


def store_audit(mount):
    sandbox = Sandbox(tools=tools([]), mounts=[mount], audit=AuditLog("audit.jsonl", full=True))
    for name, program in RECORDED.items():
        given = {"stdin": "typed\n", "files": {"a.txt": "given"}} if name == "python" else {}
        sandbox.run(program, user=name, language="js" if name == "js" else "python", inputs={"word": "rate"}, **given)
    session = sandbox.session(user="session")
    session.run("x = 1")
    session.run("print(x)")


if __name__ == "__main__":
    Path("data").mkdir()
    Path("data/prices.txt").write_text("tea 3")
    mount, facts = Mount("data", "/data"), {}
    store_sessions(mount, facts)
    store_unsaved_writes()
    store_agents(facts)
    store_audit(mount)
    for (user, conversation), messages in CONVERSATIONS.items():
        SQLiteMemory("memory.db").append(user, conversation, messages)
    Path("facts.json").write_text(json.dumps(facts))
