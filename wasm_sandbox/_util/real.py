"""The system's own threads, locks, sleep and close, even where gevent or eventlet has put green ones in their place.

A guest never yields to other greenlets, and needs a stack of its own, so it must have a real thread. What those
threads share must be real too.
"""

from __future__ import annotations

import os
import sys
from functools import cache
from importlib import import_module
from importlib.machinery import BuiltinImporter
from importlib.util import find_spec, module_from_spec
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any


def _unpatched(name: str) -> Any:
    """A new copy of a built-in module, which nothing has changed."""
    spec = BuiltinImporter.find_spec(name)
    assert spec is not None
    module = module_from_spec(spec)
    BuiltinImporter.exec_module(module)
    return module


@cache
def subprocess() -> Any:
    """gevent's `Popen` works only on the main thread. So under gevent, this is a new copy of the module."""
    if "gevent.monkey" not in sys.modules:
        return import_module("subprocess")
    spec = find_spec("subprocess")
    assert spec is not None and spec.loader is not None
    spec.loader.exec_module(module := module_from_spec(spec))
    # gevent's `os.close` leaves a pipe open until its hub runs, and `Popen` waits for that pipe to close.
    vars(module)["os"] = SimpleNamespace(**vars(os) | {"close": close})
    return module


if TYPE_CHECKING:
    from _thread import get_ident, stack_size, start_new_thread
    from os import close
    from queue import Empty, SimpleQueue
    from threading import Lock, RLock
    from threading import local as ThreadLocal
    from time import sleep
else:
    from _queue import Empty, SimpleQueue

    _thread = _unpatched("_thread")
    get_ident, stack_size, start_new_thread = _thread.get_ident, _thread.stack_size, _thread.start_new_thread
    Lock, RLock, ThreadLocal = _thread.allocate_lock, _thread.RLock, _thread._local
    sleep = _unpatched("time").sleep
    # On a thread that has a hub, gevent's `os.close` leaves a folder or a pipe open until that hub next runs.
    close = import_module(os.name).close

__all__ = [
    "Empty",
    "Lock",
    "RLock",
    "SimpleQueue",
    "ThreadLocal",
    "close",
    "get_ident",
    "sleep",
    "stack_size",
    "start_new_thread",
    "subprocess",
]
