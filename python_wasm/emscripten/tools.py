"""wasmtime's assembler and validator, each in a process of its own.

In this process only the sandbox's engine may start wasmtime, since the first engine settles how all catch traps.
"""

from __future__ import annotations

import subprocess
import sys

from ..build import BuildError
from ..build.wasm.binary import Unsupported

_ASSEMBLE = "import sys, wasmtime; sys.stdout.buffer.write(wasmtime.wat2wasm(sys.stdin.buffer.read()))"
_FIND_FAULT = """
import sys, wasmtime
try:
    wasmtime.Module.validate(wasmtime.Engine(), sys.stdin.buffer.read())
except wasmtime.WasmtimeError as error:
    sys.stdout.buffer.write(str(error).encode())
"""


def assemble(text: str) -> bytes:
    return _run(_ASSEMBLE, text.encode())


def validate(module: bytes) -> None:
    if fault := _run(_FIND_FAULT, module).decode():
        raise Unsupported(f"it is not valid WebAssembly: {' '.join(fault.split())}")


def _run(script: str, data: bytes) -> bytes:
    # -P keeps the working folder off the path.
    finished = subprocess.run([sys.executable, "-P", "-c", script], input=data, capture_output=True)
    if finished.returncode:
        raise BuildError(f"wasmtime failed while adapting a wheel:\n{finished.stderr.decode(errors='replace')}")
    return finished.stdout
