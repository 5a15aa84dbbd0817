import sys
import threading

from support import eventually

from wasm_sandbox._util.threads import HOST_STACK_BYTES, Pool


def test_a_thread_that_has_ended_is_not_listed():
    pool = Pool(stack_bytes=HOST_STACK_BYTES, retire_after=-1)
    ident = pool.call(lambda: threading.current_thread().ident)
    eventually(lambda: ident not in [thread.ident for thread in threading.enumerate()])


def test_a_thread_gets_the_hooks_that_debuggers_set(monkeypatch):
    def hook(*_):
        return None

    monkeypatch.setattr(threading, "_trace_hook", hook)
    monkeypatch.setattr(threading, "_profile_hook", hook)
    pool = Pool(stack_bytes=HOST_STACK_BYTES, retire_after=-1)
    assert pool.call(lambda: (sys.gettrace(), sys.getprofile())) == (hook, hook)
