"""Oracle: given any bytes, the fuser gives a module or raises Unsupported, and never fails in another way."""

from contextlib import suppress

from components import component, fuse_sample
from harness import executions
from hypothesis import given
from hypothesis import strategies as st

from python_wasm.build.wasm.binary import Unsupported
from python_wasm.build.wasm.module import HEADER, encode_module

SAMPLE = component()


@given(st.dictionaries(st.integers(0, len(SAMPLE) - 1), st.integers(0, 255), max_size=3))
def test_fuser(changes):
    executions[0] += 1
    damaged = bytes(changes.get(index, byte) for index, byte in enumerate(SAMPLE))
    with suppress(Unsupported):
        assert encode_module(fuse_sample(damaged)).startswith(HEADER)
