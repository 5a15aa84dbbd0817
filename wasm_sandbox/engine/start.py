"""Starts the engine once, and proves that the raw interface works before any guest depends on it."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache as once

from .._util import forking
from .._util.deadline import Deadline
from ..errors import SetupError
from . import cache, library
from .engine import Engine
from .faults import Trapped
from .instance import Instance, on_host_call
from .module import wasm_from_text
from .program import Imports, Program, compiled_module

_SELF_TEST = """(module
  (import "test" "add" (func $add (param i32 i64) (result i64)))
  (memory (export "memory") 1)
  (global $count (export "count") (mut i32) (i32.const 0))
  (func (export "run")
    (i64.store (i32.const 8) (call $add (i32.const -1) (i64.const 2)))
    (global.set $count (i32.add (global.get $count) (i32.const 1)))
    (loop br 0)))"""

_lock = forking.Lock()


@once
def engine() -> Engine:
    try:
        started = Engine()
        self_test(started)
    except Exception as error:
        raise SetupError(f"wasmtime {library.version()} fails its self-test here: {error!r}") from error
    return started


def load_program(wasm: Callable[[], bytes], wasm_hash: str, imports: Callable[[], Imports]) -> Program:
    """Call it on a guest thread."""
    with _lock:
        started = engine()
    return Program(started, compiled_module(started, wasm, wasm_hash), imports, on_host_call)


def program_from_text(started: Engine, text: str, imports: Imports) -> Program:
    return Program(started, cache.InMemory(started.compile(wasm_from_text(text))), lambda: imports, on_host_call)


def self_test(started: Engine) -> None:
    key = f"{_SELF_TEST} {started.fingerprint}"
    compiled = cache.fetch("test", key, lambda: started.compile(wasm_from_text(_SELF_TEST)))
    imports = {("test", "add"): lambda host, a, b: host + a + b}
    instance = Instance(Program(started, compiled, lambda: imports, on_host_call))
    ending = None
    try:
        instance.set_globals({"count": 41})
        try:
            instance.run(None, 3, Deadline(), fuel=1000, memory_bytes=1 << 16)
        except Trapped as trap:
            ending = trap.kind
        seen = ending, int.from_bytes(instance.memory.read(8, 8), "little"), instance.get_globals(), instance.fuel_used
    finally:
        instance.close()
    if seen != ("out_of_fuel", 2**32 + 4, {"count": 42}, 1000):
        raise SetupError(f"the test module gave {seen}")
