"""A component with a few bytes changed, for the build's parser and fuser.

Oracle: the fuser gives a module or raises Unsupported, and never fails in another way.
"""

from contextlib import suppress

from choices import Choices, random_inputs
from components import component, fuse_sample

from python_wasm.build.wasm.binary import Unsupported
from python_wasm.build.wasm.module import HEADER, encode_module

COVERS = [f"python_wasm/build/wasm/{name}.py" for name in ("binary", "component", "fuse", "link", "module")]
FAULTS = [
    ("python_wasm/build/wasm/binary.py", "if not 0 <= index < len(items):", "if False:"),
    ("python_wasm/build/wasm/binary.py", "if self.position >= len(self.data):", "if False:"),
]
LONGEST, QUICK_CASES = 12, 200
SAMPLE = component()


def seeds():
    return [b"", *random_inputs(20, LONGEST)]


def check(data):
    choices, damaged = Choices(data), bytearray(SAMPLE)
    while choices:
        at = choices.below(len(SAMPLE))
        damaged[at] = choices.byte()
    with suppress(Unsupported):
        assert encode_module(fuse_sample(bytes(damaged))).startswith(HEADER)
