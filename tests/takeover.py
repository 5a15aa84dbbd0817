"""Stands in for a bug in wasmtime: lets a test run native Python inside a real worker, on a guest thread.

The workers are started with other boot code, which the product knows nothing of. They are set up as any other.
"""

import pytest

from wasm_sandbox.remote.client import workers
from wasm_sandbox.remote.confinement.trial import on_this_machine

_BOOT = r"""
import sys
sys.path[:] = sys.argv[2:]
import ctypes, errno, fcntl, mmap, os, resource, signal, socket, struct, subprocess
from wasm_sandbox.engine.threads import on_guest_thread
from wasm_sandbox.remote.hosting import HostedRun
from wasm_sandbox.remote.worker import main

libc = ctypes.CDLL(None, use_errno=True)

def syscall(name, *arguments):
    from seccompy import syscall_nr
    arguments = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    if (result := libc.syscall(ctypes.c_long(syscall_nr(name)), *arguments)) == -1:
        raise OSError(ctypes.get_errno(), name)
    return result

def attempt(source):
    names = globals() | {"result": "done"}
    try:
        exec(source, names)
    except OSError as error:
        return errno.errorcode[error.errno]
    except Exception as error:
        return repr(error)
    return names["result"]

def plan(run, original=HostedRun._plan):
    if source := run._start.stdin:
        run._start.code = repr(on_guest_thread(lambda: attempt(source))).encode()
    return original(run)

HostedRun._plan = plan
PREPARATION
main(int(sys.argv[1]))
"""


def take_over(monkeypatch, preparation=""):
    """Holds for the workers that start from now on. They run `preparation` first."""
    monkeypatch.setattr(workers, "_BOOT", _BOOT.replace("PREPARATION", preparation))


def natively(executor, source, **fields):
    """Gives the name of the errno that it raised, or what it left in `result`, or "done", or "crashed"."""
    result = executor.run("", stdin=source, **fields)
    return result.value if result.status == "ok" else result.status


def require_confinement():
    if gaps := on_this_machine().gaps:
        pytest.skip("; ".join(gaps))
