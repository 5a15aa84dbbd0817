"""Calls of WASI 0.2, with any arguments in any order and any allocator, through the real bounds checks.

Oracle: that of `preview1`. An answer stays within the size of its type, and within what the allocator gave for it.
"""

from choices import Choices, random_inputs

from targets._preview2_calls import CALLS, open_files_and_streams
from targets._wasi import Caller
from wasm_sandbox.abi import preview2

COVERS = ["wasm_sandbox/abi/preview2*.py", "wasm_sandbox/abi/host.py", "wasm_sandbox/system/requests.py"]
FAULTS = [
    ("wasm_sandbox/abi/host.py", "allocate(len(data), alignment)", "allocate(len(data) - 1, alignment)"),
    (
        "wasm_sandbox/abi/preview2_files.py",
        "min(seconds * _SECOND_NS + nanoseconds, _LATEST_NS)",
        "seconds * _SECOND_NS",
    ),
    ("wasm_sandbox/system/files.py", "        _require_writable(node)\n        node.mode =", "        node.mode ="),
]
LONGEST, QUICK_CASES = 24, 1500
_CALLER = Caller(preview2.IMPORTS, CALLS, open_files_and_streams)


def seeds():
    return random_inputs(300, LONGEST)


def check(data):
    _CALLER.play(Choices(data))
