"""Any messages on the channel, with anything in the guest's output buffers and tray.

Oracle: the host does not fail, and ends the run only as the guest's fault. It writes only to the buffers, the tray and what
it allocated. Output and tool calls arrive exactly as they were sent. The status is that of the guest's FINISH, a result is
what `json` reads from it, and every text is bounded and can be encoded.
"""

import json

from choices import Choices

from python_wasm.runner import protocol
from python_wasm.runner.protocol import CALL, CALL_NOW, EXCEPTION, FINISH, HEADERS, JOB, WRITE
from targets._stand_ins import NO_DEADLINE, SIZE, InstantIO, NoInstance, PlainMemory
from wasm_sandbox import Limits
from wasm_sandbox.engine.image import Addresses
from wasm_sandbox.guests.channel import Channel
from wasm_sandbox.guests.job import Job
from wasm_sandbox.guests.tool_calls import Answer
from wasm_sandbox.guests.world import ReadyWorld
from wasm_sandbox.system.system import System

COVERS = [f"wasm_sandbox/guests/{name}.py" for name in ("channel", "results", "exceptions")]
FAULTS = [
    ("wasm_sandbox/guests/channel.py", "if header is None or size < header.size:", "if header is None:"),
    (
        "wasm_sandbox/guests/channel.py",
        'if earlier is not None and (succeeded or earlier.status != "ok"):',
        "if False:",
    ),
    ("wasm_sandbox/guests/channel.py", "        self.memory.pack(SIZE, buffer, 0)\n", ""),
    ("wasm_sandbox/guests/results.py", "exit_code % 256 or 1", "exit_code"),
]
WORDS = [*'{}[],:"', "null", "NaN", "1e999", "\\ud800", "é", '{"$py.float":"nan"}', '"line":', "-1"]
LONGEST, QUICK_CASES = 48, 3000

_LIMITS = Limits(output_bytes=10**5, payload_bytes=30)
_STDOUT, _STDERR, _OUT, _MESSAGE, _TRAY = 100, 5000, 10_000, 11_000, 20_000
_MEMORY = PlainMemory(bytes(SIZE))
_ADDRESSES = [Addresses(_STDOUT, _STDERR, _TRAY)] * 5 + [None, None, Addresses(SIZE - 2, 2**32 - 1, SIZE - 4)]
_JOBS = [Job(code=b"1"), Job(code=b"1", values="exact"), Job(helpers=b" " * 5000, continues=True)]
# Where the host may write. A job is the longest thing that goes into the tray.
_RANGES = [(_STDOUT, _STDOUT + 8), (_STDERR, _STDERR + 8), (_OUT, _OUT + 8), (_MESSAGE, _MESSAGE + 300)]
_RANGES += [(_TRAY, _TRAY + 5100), (SIZE - 4, SIZE)]
_NUMBERS, _WAITS, _NAME_SIZES = (1, 0, 2**32 - 1), (-1, 0, 5, 2**63 - 1, -(2**63)), (1, 0, 7, 2**16 - 1)
_FIELDS = {
    JOB: ((2, 1, 0, 3), (_STDOUT,), (_STDERR,)),
    WRITE: ((1, 2, 1, 2, 0, 3),),
    CALL: (_NUMBERS, _WAITS, _NAME_SIZES),
    CALL_NOW: (_NUMBERS, _NAME_SIZES),
    protocol.WAIT: (_WAITS,),
    protocol.ABANDON: (_NUMBERS,),
    FINISH: ((0, 0, 1, 2, 3, 255), (False, True), (0, 1, 256, -1)),
}
_FRAME = {"file": "a", "line": 1, "function": "f", "source": "s"}
_BODIES = [json.dumps({"type": "E", "message": "m", "frames": [_FRAME, _FRAME | {"line": -1}]}).encode()]
_BODIES += [_TRAY.to_bytes(4, "little"), b"[" * 250, b"", protocol.SEARCH_TOOL.encode() + b"{}"]
_OPERATIONS = [*HEADERS, FINISH, FINISH, WRITE]


def seeds():
    """The job and the addresses; then for each message a way to send it, an operation, its fields, and its body."""
    finishes = [bytes([0, FINISH, how, 1, 1, 9]) + b'{"a":[1]}' for how in range(1, 6)]
    others = [bytes([0, operation, *[0] * len(_FIELDS.get(operation, ())), 3]) + b"f{}" for operation in HEADERS]
    others += [bytes([0, EXCEPTION, 64]), bytes([0, JOB, 0, 0, 0, 65])]
    return [bytes([0, start]) + first + finishes[index % 5] for start in (0, 5) for index, first in enumerate(others)]


class _Tools:
    """Notes each call, and answers with its name."""

    def __init__(self):
        self.calls, self._waiting = [], []

    def submit(self, number, name, arguments):
        self.calls.append((number, name, arguments))
        self._waiting.append(Answer(number, True, name.encode()))

    def next_answer(self, timeout_ns):
        assert timeout_ns is None or timeout_ns >= 0
        return self._waiting.pop() if self._waiting else None

    def call(self, number, name, arguments):
        self.submit(number, name, arguments)
        return self.next_answer(None)

    def abandon(self, number):
        self._waiting.clear()


class _Guest:
    """Sends what the input says, and notes what the host must make of each message that it takes."""

    def __init__(self, choices):
        self._choices, self.finishes, self.calls, self.output = choices, [], [], {1: b"", 2: b""}
        self.sent_all = False

    def run(self, channel):
        choices, content = self._choices, _MEMORY.content
        while choices:
            way, operation = choices.below(16), choices.pick(_OPERATIONS)
            fields = [choices.pick(options) for options in _FIELDS.get(operation, ())]
            size = choices.below(64 + len(_BODIES))
            body = choices.take(size) if size < 64 else _BODIES[size - 64]
            if operation == JOB and len(body) == 4:
                body = _BODIES[1]
            message = HEADERS[operation].pack(operation, *fields) + body
            if way == 15:
                # Too short for its header, or with an operation that there is not.
                message = choices.pick((message[: HEADERS[operation].size - 1], b"\xff" + message))
            if way == 14 and channel.addresses == _ADDRESSES[0] and message:
                content[_TRAY : _TRAY + 8 + len(message)] = protocol.TRAY.pack(len(message), 0) + message
                return self._note(operation, fields, body)
            if way == 13 and channel.addresses and channel.addresses.stdout == _STDOUT and not content[_STDOUT]:
                content[_STDOUT : _STDOUT + 8] = b"\4\0\0\0line"
                self.output[1] += b"line"
            content[_MESSAGE : _MESSAGE + len(message)] = message
            channel.answer_component(_MESSAGE, len(message), _OUT)
            assert way != 15, "a broken message was taken"
            self._note(operation, fields, body)
            if channel.addresses == _ADDRESSES[0]:
                content[_TRAY : _TRAY + 4] = bytes(4)
        self.sent_all = True

    def _note(self, operation, fields, body):
        if operation == FINISH:
            self.finishes.append((fields[0], body))
        elif operation == WRITE and fields[0] in self.output:
            self.output[fields[0]] += body
        elif operation in (CALL, CALL_NOW):
            name, arguments = body[: fields[-1]].decode(errors="replace"), body[fields[-1] :]
            self.calls.append(
                (fields[0], name, arguments if len(arguments) <= _LIMITS.payload_bytes else len(arguments))
            )


def _check_outcome(outcome, finishes, job):
    assert (outcome.status == "ok") == (outcome.error is None)
    assert not (outcome.error or "").startswith("The sandbox failed"), outcome.error
    f"{outcome.error}{outcome.text}{outcome.preview}".encode()
    if outcome.status == "error":
        assert 0 < outcome.exit_code < 256
    if outcome.status == "ok":
        ((how, body),) = finishes
        assert how in (protocol.OK, protocol.PREVIEW)
        if not outcome.is_cut and job.values == "plain":
            assert len(body) <= _LIMITS.payload_bytes
            assert repr(outcome.value) == repr(json.loads(body or "null"))
            json.dumps(outcome.value, allow_nan=False)


def check(data):
    choices, tools = Choices(data), _Tools()
    job, addresses = choices.pick(_JOBS), choices.pick(_ADDRESSES)
    system, instance, guest = System(InstantIO(), _LIMITS, {}), NoInstance(_MEMORY), _Guest(choices)
    outcome = Channel(instance, addresses, ReadyWorld(system, tools), _LIMITS).run(job, NO_DEADLINE, entry=guest.run)
    _MEMORY.restore(_RANGES + instance.allocated)
    _check_outcome(outcome, guest.finishes, job)
    if guest.sent_all or outcome.status != "crashed":
        assert tools.calls == guest.calls
        assert system.stdout.finish() == guest.output[1].decode(errors="replace")
        assert system.stderr.finish() == guest.output[2].decode(errors="replace")
