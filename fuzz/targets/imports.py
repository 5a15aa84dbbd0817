"""A real instance calls the imports of both kinds of WASI and the channel's, with real mounts, tools and threads.

The instance is a small module that has an export for each import, and so does as it is told. It checks what the quick
targets take for granted: the engine's memory, its allocator, its traps, and the types of the real guest's imports.

Oracle: the host does not fail or hang; quotas hold and add up; no canary is read or changed; no host descriptor stays
open; no tool off the whitelist runs; the state that is left can be saved and loaded.
"""

import zlib
from functools import cache

from choices import Choices, random_inputs

import python_wasm
from python_wasm.build.wasm.module import I32, parse_module
from python_wasm.runner.protocol import ABANDON, CALL, CALL_NOW, HEADERS, WAIT
from targets import _preview1_calls, _preview2_calls
from targets._accounts import check_accounts, next_run
from targets._host import SECRET, beside_canaries, host_stays_sound
from targets._stand_ins import HEAP, SIZE, InstantIO
from targets._wasi import FIRST_FILES, LIMITS, PATTERN, draw_arguments, kind, out
from wasm_sandbox import Mount, Tool
from wasm_sandbox._util.deadline import Deadline, Stopped
from wasm_sandbox.abi import preview1
from wasm_sandbox.engine.instance import Instance
from wasm_sandbox.engine.start import engine, program_from_text
from wasm_sandbox.guests import cpython
from wasm_sandbox.guests.channel import Channel
from wasm_sandbox.guests.outcome import Outcome, interrupted
from wasm_sandbox.guests.world import ReadyWorld
from wasm_sandbox.run.mounts import Mounts
from wasm_sandbox.system.layers import Bundle
from wasm_sandbox.system.system import READ_ONLY, System
from wasm_sandbox.tools.catalogue import Catalogue
from wasm_sandbox.tools.dispatcher import Dispatcher
from wasm_sandbox.tools.gate import Gate
from wasm_sandbox.tools.tool import index_tools

COVERS = ["wasm_sandbox/abi/*.py", "wasm_sandbox/engine/memory.py", "wasm_sandbox/tools/dispatcher.py"]
FAULTS = [
    ("wasm_sandbox/engine/memory.py", "if not 0 <= address <= end <= self._known_size:", "if False:"),
    ("wasm_sandbox/system/files.py", "self.quota.used_descriptors += 1", "pass"),
    ("wasm_sandbox/tools/catalogue.py", " and (self._whitelist is None or name in self._whitelist)", ""),
]
LONGEST, QUICK_CASES = 128, 30

_MESSAGES = [HEADERS[WAIT].pack(WAIT, wait) for wait in (-1, 0)] + [HEADERS[ABANDON].pack(ABANDON, 1)]
for _name in (b"allowed", b"hidden"):
    _MESSAGES += [HEADERS[CALL].pack(CALL, number, 0, len(_name)) + _name + b"{}" for number in (1, 2, 3)]
    _MESSAGES += [HEADERS[CALL_NOW].pack(CALL_NOW, 4, len(_name)) + _name + arguments for arguments in (b"{}", b"[")]
# Each message has 32 bytes, just below the heap.
_MESSAGES_AT = HEAP - 32 * len(_MESSAGES)
_MESSAGE = kind("ii", [(_MESSAGES_AT + 32 * index, len(message)) for index, message in enumerate(_MESSAGES)])
_SEND = "$root", "call"
_CALLS = {**_preview1_calls.CALLS, **_preview2_calls.CALLS, _SEND: ("", _MESSAGE, out(8))}
_KEYS = [*_CALLS, *[_SEND] * 20]
_HANDLERS = {**preview1.imports(_preview1_calls.ARGUMENTS, _preview1_calls.ENVIRONMENT), **cpython.DRIVER.imports()}
# The allocator gives whatever the word at address 0 says, and moves that on.
_MODULE = """(module {imports} {exports} (memory (export "memory") 1)
  (func (export "cabi_realloc") (param i32 i32 i32 i32) (result i32)
    (i32.load (i32.const 0)) (i32.store (i32.const 0) (i32.add (i32.load (i32.const 0)) (local.get 3)))))"""
_entered = []
_TOOLS = index_tools([Tool(lambda: 1, name="allowed"), Tool(lambda: _entered.append(1), name="hidden")])


def seeds():
    return random_inputs(50, LONGEST)


@cache
def _program():
    types = {key: ["".join(item.types for item in kinds), result] for key, (result, *kinds) in _CALLS.items()}
    for item in parse_module(zlib.decompress(python_wasm.guest_files().module.read_bytes())).imports:
        real = ["".join("i" if one == I32 else "l" for one in part) for part in item.signature]
        assert types.get((item.module, item.name), real) == real, item.name
    imports, exports = [], []
    for index, ((module, name), both) in enumerate(types.items()):
        parameters, results = (" ".join("i32" if letter == "i" else "i64" for letter in part) for part in both)
        signature = f"(param {parameters}) (result {results})"
        arguments = " ".join(f"(local.get {number})" for number in range(len(both[0])))
        imports.append(f'(import "{module}" "{name}" (func {signature}))')
        exports.append(f'(func (export "{module} {name}") {signature} (call {index} {arguments}))')
    return program_from_text(engine(), _MODULE.format(imports="".join(imports), exports="".join(exports)), _HANDLERS)


def _call(channel, deadline, key, arguments):
    """A real run ends at the first fault. Going on from there reaches more."""
    entry = lambda instance: instance.call(" ".join(key), *arguments)  # noqa: E731
    try:
        channel.instance.run(entry, channel, deadline, fuel=LIMITS.fuel, memory_bytes=SIZE)
    except Exception as cause:
        assert not isinstance(cause, Stopped), "it hung"
        interrupted(cause, LIMITS, memory_is_full=False)


def _play(choices, instance, top):
    deadline, io, mode = Deadline(), InstantIO(), choices.pick(("overlay", "rw", "ro"))
    deadline.start_clock(60)
    gate = Gate(Catalogue(_TOOLS, "user", ["allowed"], None), LIMITS, None, deadline)
    dispatcher = Dispatcher(gate, deadline, None, end_the_run=list)
    system = System(io, LIMITS, {"/python": Bundle({"a/b": b"library"})}, stdin=b"input")
    mounts = Mounts({f"/{name}": Mount(top / name, f"/{name}", mode) for name in ("data", "file")}, io, ())
    mounts.attach(system)
    _preview2_calls.open_files_and_streams(system, choices.pick([path for path in FIRST_FILES if path != "file"]))
    channel = Channel(instance, None, ReadyWorld(system, dispatcher), LIMITS)
    instance.memory.write(0, HEAP.to_bytes(4, "little") + PATTERN[4:])
    instance.memory.write(_MESSAGES_AT, b"".join(message.ljust(32) for message in _MESSAGES))
    while choices:
        key = choices.pick(_KEYS)
        _call(channel, deadline, key, draw_arguments(choices, _CALLS[key][1:])[0])
        assert SECRET not in instance.memory.read(0, SIZE), "the canary was read"
    dispatcher.close()
    assert not _entered, "a tool off the whitelist ran"
    assert len(gate.records) <= LIMITS.tool_calls + 1
    check_accounts(system.state)
    next_run(system.state, LIMITS, {"/python": READ_ONLY} | mounts.kinds)
    mounts.settle(Outcome("ok"), deadline, LIMITS)


def check(data):
    _entered.clear()
    instance = Instance(_program())
    try:
        with host_stays_sound(), beside_canaries() as top:
            _play(Choices(data), instance, top)
    finally:
        instance.close()
