"""Calls of WASI preview 1, with any arguments in any order, through the real bounds checks.

Oracle: a call gives one of WASI's error numbers, or ends the run, and only a hostile argument ends it. The host writes
only where an argument lets it. Quotas hold and add up, the read-only layer stays as it is, and the file beside a mounted
one is never read. What a guest can reach can be saved and loaded.
"""

from choices import Choices, random_inputs

from targets._preview1_calls import ARGUMENTS, CALLS, ENVIRONMENT
from targets._wasi import Caller
from wasm_sandbox.abi import preview1

COVERS = ["wasm_sandbox/abi/preview1*.py", "wasm_sandbox/abi/writing.py", "wasm_sandbox/system/streams.py"]
FAULTS = [
    ("wasm_sandbox/engine/memory.py", "if not 0 <= address <= end <= self._known_size:", "if False:"),
    ("wasm_sandbox/abi/preview1_files.py", "write(buffer_out, entries[:room])", "write(buffer_out, entries)"),
    ("wasm_sandbox/abi/preview1_files.py", "descriptor.handles += 1", "pass"),
    ("wasm_sandbox/system/streams.py", "system.state.quota.add_bytes(-len(data))", "pass"),
]
LONGEST, QUICK_CASES = 24, 1500
_LAST_ERROR_NUMBER = 76
_CALLER = Caller(preview1.imports(ARGUMENTS, ENVIRONMENT), CALLS)


def seeds():
    return random_inputs(300, LONGEST)


def check_number(name, number):
    assert number <= _LAST_ERROR_NUMBER
    assert number or not name.startswith("sock_"), "a socket call succeeded"


def check(data):
    _CALLER.play(Choices(data), check_number)
