"""All that a client, or a worker's parent, reads from the process that hosts a run: its messages and its HTTP answers.

Oracle: a run gives Lost, the library's own error that the host named, or a result with sound paths that can be shown as
JSON. No tool runs past the budget or without approval, and output stays within its limit. An answer about a session
gives a value or one of the library's errors, never one that blames the caller for what the server sent.
"""

import json
from types import SimpleNamespace

from choices import Choices, random_inputs

from targets._documents import Document, as_json, damaged
from targets._loop import LOOP, run
from targets._snapshots import RUN_ID
from wasm_sandbox import CodeExecutionRequest, Limits, LoadError, SandboxError, SetupError, Tool
from wasm_sandbox.contract import as_json as result_as_json
from wasm_sandbox.limits import DEFAULTS, capped
from wasm_sandbox.remote.client import relayed, turns
from wasm_sandbox.remote.client.api import Api
from wasm_sandbox.remote.client.approvals import Approvals
from wasm_sandbox.remote.client.server_sessions import ServerState
from wasm_sandbox.remote.protocol.connection import Connection, Lost
from wasm_sandbox.remote.protocol.messages import FROM_HOST, decode
from wasm_sandbox.run.mailbox import Mailbox
from wasm_sandbox.run.plan import make_plan, make_settings
from wasm_sandbox.sessions.home import Wanted
from wasm_sandbox.sessions.lane import Lane

RELAYED, TURNS = COVERS = [f"wasm_sandbox/remote/client/{name}.py" for name in ("relayed", "turns")]
FAULTS = [
    (RELAYED, 'is_sound = all({"", ".", ".."}.isdisjoint(path.split("/")) for path in paths)', "is_sound = True"),
    (RELAYED, "case Call() if self.has_started:", "case Call():"),
    (TURNS, "if not set(message.held) <= self._held.keys():", "if False:"),
]
LONGEST = 48
made = []
LIMITS = Limits(tool_calls=2, output_bytes=0, payload_bytes=100)
TOOLS = [Tool(lambda: made.append("look"), name="look"), Tool(lambda: made.append("pay"), name="pay", needs_approval=True)]  # fmt: skip
PLANS = [
    make_plan(CodeExecutionRequest("1"), make_settings(TOOLS, LIMITS, DEFAULTS, None, (), None, None, values))
    for values in ("json", "exact")
]
_TEXTS = ["ok", "error", "paused", "rejected", "pay", "look", "stderr", "busy", f"{RUN_ID}-2", "x" * 600, "exact"]
# In base64: a tag, a number that is read as infinity, and a NameError's text.
_TEXTS += ["eyIkcHkuc2V0IjpbMV19", "MWU5OTk=", "NameError: name 'lok' is not defined", "started", "result", "fuel"]
_RESULT = {"kind": "result", "status": "ok", "error": None, "value": "MQ==", "explicit": True, "stdout": ""}
_RESULT |= {"stderr": "", "exit_code": 0, "truncated": False, "files": {"a": ""}, "usage": {"seconds": 1.0}}
_RESULT |= {"recording": None, "rolled_back": False, "held": [], "removed_files": ["b"], "exception": None}
STARTED, *MIDDLE, RESULT, PAUSED, FAILED, RAISED = (
    Document(message, _TEXTS)
    for message in (
        {"kind": "started", "timeout": 1, "tool_calls": 9, "payload_bytes": 9, "knows_tags": True, "knows_sessions": True},
        *({"kind": "call", "number": n, "name": name, "arguments": "e30=", "size": None} for n, name in enumerate(["pay", "look", "look"], 1)),
        {"kind": "output", "stream": "stdout", "text": "x" * 400},
        {"kind": "abandon", "number": 1, "error": "e"},
        {"kind": "alive", "waited_seconds": 1},
        {"kind": "piece", "content": "MQ=="},
        {"kind": "ended"},
        _RESULT,
        _RESULT | {"status": "paused", "error": "e", "held": [f"{RUN_ID}-1"]},
        _RESULT | {"status": "error", "error": "e", "exception": {"type": "E", "message": "", "frames": []}},
        {"kind": "raised", "is_callers_fault": True, "message": "m", "error": "usage"},
    )
)  # fmt: skip
_PAUSED_RUN = {"id": RUN_ID, "code": "pay()", "limits": {"fuel": 9}, "tool_names": ["pay"], "values": "json"}
_PAUSED_RUN["pending"] = [{"id": f"{RUN_ID}-1", "name": "pay", "arguments": "{}"}]
_INFO = {"id": "s", "user": None, "serial": "1", "language": "python", "turn": 1, "has_plain_values": False}
ABOUT_SESSIONS = [
    (ServerState.paused, Document(_INFO | {"paused": _PAUSED_RUN}, _TEXTS)),
    (ServerState.history, Document([{"turn": 1, "kind": "run", "time": "2024-02-29T00:00:00Z", "code": "1"}])),
    (ServerState.file_sizes, Document({"a": 1})),
]
SERVER = Document({"languages": ["python"], "packages": [], "mounts": {}, "limits": {"timeout": 1, "fuel": 9}}, _TEXTS)
PROBLEM = Document({"detail": "d", "error": "busy"}, _TEXTS)
# It never connects: each case puts its answer in place of the request.
API = Api("http://127.0.0.1:9", "a token that is long enough", 0, 0)


class Script:
    """A link whose other end says these things, and then is gone."""

    def __init__(self, messages):
        self.left = messages[::-1]

    async def send(self, content):
        pass

    async def receive(self):
        if not self.left:
            raise Lost("it died")
        return self.left.pop()


def seeds():
    return [b"", *random_inputs(200, LONGEST)]


def sent(document, choices):
    text = as_json(document.changed(choices, 2) if choices.one_in(3) else document.value)
    return damaged(choices, text) if choices.one_in(32) else text


def carry_out_here(gate, invocation, *, may_hold=False, decided=None):
    """In place of a tool thread, so that an input always takes the same path."""
    if invocation.outcome is None:
        gate.carry_out(invocation, may_hold, decided)


async def follow(relayed_run, link):
    connection, on_thread = Connection(link), relayed.start_on_tool_thread
    relayed.start_on_tool_thread = turns.start_on_tool_thread = carry_out_here
    try:
        return await relayed_run.follow(connection, b"")
    finally:
        relayed.start_on_tool_thread = turns.start_on_tool_thread = on_thread
        await connection.stop_writing()


def hear_a_run(choices):
    plan, mailbox = choices.pick(PLANS), Mailbox()
    if choices.flag():
        relayed_run = turns.RelayedTurn(plan, SimpleNamespace(lane=Lane(), audit_id="s"), None, mailbox, LOOP)
    else:
        relayed_run = relayed.RelayedRun(plan, mailbox, LOOP)
    relayed_run.facts, relayed_run.max_change_bytes = relayed_run.facts._replace(id=RUN_ID), 100
    documents = [choices.pick([STARTED] * 7 + MIDDLE[:1]), *(choices.pick(MIDDLE) for _ in range(choices.below(6)))]
    documents.append(choices.pick([RESULT, RESULT, PAUSED, FAILED, RAISED]))
    link = Script(messages := [sent(document, choices) for document in documents])
    made.clear()
    try:
        result = run(follow(relayed_run, link))
    except Lost as loss:
        result = relayed_run.without_result("crashed", str(loss))
        assert len(result.stdout) <= LIMITS.output_bytes + 1000
    except SandboxError as error:
        last = decode(messages[-1 - len(link.left)], FROM_HOST)
        assert last.kind == "raised" or (last.kind == "started" and isinstance(error, SetupError)), error
        return
    finally:
        assert "pay" not in made
        assert len(made) <= LIMITS.tool_calls
    assert all({"", ".", ".."}.isdisjoint(path.split("/")) for path in (*result.files, *result.removed_files))
    assert (result.status == "paused") == bool(result.pending)
    assert result.is_success == (result.status == "ok")
    json.loads(result_as_json(result), parse_constant=int)


def hear_of_a_session(choices):
    ask, document = choices.pick(ABOUT_SESSIONS)
    answer = as_json(document.changed(choices))
    home = SimpleNamespace(api=SimpleNamespace(ask=lambda *_, **__: answer), approvals=Approvals())
    state = ServerState(home, "s", SimpleNamespace(**_INFO), Wanted("s", None, "python", LIMITS), Lane())
    try:
        ask(state)
    except (SetupError, LoadError) as error:
        assert len(str(error)) < 3000


def hear_of_the_server(choices):
    status = choices.pick([200, 200, 200, 400, 401, 404, 500])
    body = sent(SERVER if status == 200 else PROBLEM, choices)
    response = SimpleNamespace(status_code=status, is_success=status == 200, headers={}, iter_raw=lambda: [body])
    API._info, API._ask_once = None, lambda *request: API._answer(response, request[-1])
    try:
        info = API.info()
    except SandboxError as error:
        assert status != 200 or isinstance(error, SetupError), error
    else:
        assert status == 200
        assert all(isinstance(name, str) for name in (*info.languages, *info.packages))
        capped(LIMITS, info.limits)


def check(data):
    choices = Choices(data)
    choices.pick([hear_a_run] * 5 + [hear_of_a_session] * 2 + [hear_of_the_server])(choices)
