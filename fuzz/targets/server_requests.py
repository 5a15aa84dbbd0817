"""All that a server reads from a client: HTTP bodies, the start of a run, and the messages that follow it.

Oracle: each gives UsageError, which is short, or Lost; or a message that is the same after it is sent again. A run that
is planned has no mount and no limit above the server's. A call gets one answer at most, and none over the limit.
"""

from types import SimpleNamespace

from choices import Choices, random_inputs
from pydantic import TypeAdapter

from targets._documents import Document, as_json, damaged
from targets._snapshots import RUN_ID
from wasm_sandbox import Limits, UsageError
from wasm_sandbox._util.deadline import Deadline
from wasm_sandbox.limits import DEFAULTS
from wasm_sandbox.remote.hosting import HostedRun
from wasm_sandbox.remote.protocol.connection import Lost
from wasm_sandbox.remote.protocol.messages import FROM_CALLER, Start, decode, encode
from wasm_sandbox.remote.protocol.session_bodies import Fork, Rewind
from wasm_sandbox.remote.server.bodies import read_request
from wasm_sandbox.run.plan import make_plan, make_settings

MESSAGES, BODIES, HOSTING, FORWARDING = (
    f"wasm_sandbox/remote/{name}.py" for name in ("protocol/messages", "server/bodies", "hosting", "forwarding")
)
# Most of hosting.py is the run itself, which needs a guest.
COVERS = [MESSAGES, BODIES, FORWARDING]
FAULTS = [
    (BODIES, "capped(Limits(**body.limits.model_dump(exclude_none=True)), caps)", "Limits(**body.limits.model_dump(exclude_none=True))"),
    (HOSTING, "capped(Limits(**asked), settings.limits) if self._serves_strangers else Limits(**asked)", "Limits(**asked)"),
    (FORWARDING, "elif len(message.answer) > self._limits.payload_bytes:", "elif False:"),
]  # fmt: skip
LONGEST = 40
SETTINGS = make_settings((), Limits(timeout=5, payload_bytes=100), DEFAULTS, None, (), None, None, "json")
_TEXTS = ["start", "answer", "held", "asking", "cancel", "piece", "ok", "refused", "exact", "js", "timeout", "fuel"]
_TEXTS += ["callTool", "class", "eHh4" * 34, '{"a":{"$py.utf8":"a"}}', "tool_calls"]
_LIMITS = {"timeout": 1, "memory_bytes": 1 << 25, "payload_bytes": 50}
_SHARED = {"language": "python", "user": "u", "files": {"a": "YQ=="}, "limits": _LIMITS, "timeout_ms": 9, "seed": 1}
RUN = Document({"code": "1", "inputs": {"a": [1]}, "stdin": "a"} | _SHARED, _TEXTS)
_START = {"kind": "start", "id": RUN_ID, "mounts": [], "values": "json", "has_tools": True} | _SHARED
_START |= dict.fromkeys(("code", "inputs", "helpers", "stdin"), "MQ==")
_START |= {"wants_output": True, "wants_recording": False}
_START["session"] = {"may_pause": True, "tool_names": ["f"], "resumes": None, "id": "s", "serial": "1"}
START = Document(_START, _TEXTS)
SOUND_START = decode(as_json(_START), FROM_CALLER)
LATER = [
    Document(message, _TEXTS)
    for message in (
        {"kind": "answer", "number": 1, "outcome": "ok", "answer": "MQ==", "error": None},
        {"kind": "held", "number": 1, "arguments": '{"a":1}'},
        {"kind": "asking", "is_asking": True},
        {"kind": "cancel"},
        {"kind": "piece", "content": "MQ=="},
    )
]
SESSION_BODIES = [
    (TypeAdapter(Rewind), Document({"turn": 1})),
    (TypeAdapter(Fork), Document({"id": "a", "turn": 1, "temporary": True})),
]
FLOOD = {f"name{number}": 0 for number in range(101)}


def seeds():
    return random_inputs(150, LONGEST)


def body_of(document, choices):
    value = document.changed(choices)
    if choices.one_in(64) and isinstance(value, dict):
        value = value | choices.pick([FLOOD, {"files": FLOOD}, {"limits": FLOOD}])
    return damaged(choices, as_json(value)) if choices.one_in(8) else as_json(value)


def hosted(start):
    connection = SimpleNamespace(post=encode, is_congested=False)
    return HostedRun(SimpleNamespace(_settings=SETTINGS), connection, start, None)


def require_capped(plan):
    assert not plan.mounts
    assert all(vars(plan.limits)[name] <= cap for name, cap in vars(SETTINGS.limits).items())


def read_run(choices):
    require_capped(make_plan(read_request(body_of(RUN, choices), SETTINGS.limits), SETTINGS))


def read_start(choices):
    start = decode(body_of(START, choices), FROM_CALLER)
    if isinstance(start, Start):
        require_capped(hosted(start)._plan())
        assert encode(decode(sent := encode(start), FROM_CALLER)) == sent


SOUND_PLAN = hosted(SOUND_START)._plan()


def read_later_messages(choices):
    run = hosted(SOUND_START)
    forwarder = run._make_dispatcher(SOUND_PLAN, Deadline())
    forwarder.hand_over(call := forwarder.gate.admit("f", b"{}", 0, None), b"{}")
    if choices.one_in(8):
        forwarder.give_up(call, "no longer waited for")
    for _ in range(1 + choices.below(3)):
        before = call.outcome, call.answer
        run.hear(message := decode(body_of(choices.pick(LATER), choices), FROM_CALLER))
        assert decode(encode(message), FROM_CALLER) == message
        assert before[0] is None or (call.outcome, call.answer) == before
        assert len(call.answer) <= SOUND_PLAN.limits.payload_bytes
        assert (call.call.id, call.call.name, type(call.call.arguments)) == (f"{RUN_ID}-1", "f", dict)


def read_session_body(choices):
    kind, document = choices.pick(SESSION_BODIES)
    turn = decode(body_of(document, choices), kind).turn
    assert turn is None or (type(turn) is int and turn >= 0)


def check(data):
    choices = Choices(data)
    try:
        choices.pick([read_run, read_start, read_later_messages] * 2 + [read_session_body])(choices)
    except (UsageError, Lost) as error:
        assert len(str(error)) < 3000
        str(error).encode()
