import threading

from support import eventually

from wasm_sandbox._util.threads import HOST_STACK_BYTES, Pool


def test_a_thread_that_has_ended_is_not_listed():
    pool = Pool(stack_bytes=HOST_STACK_BYTES, retire_after=-1)
    ident = pool.call(lambda: threading.current_thread().ident)
    eventually(lambda: ident not in [thread.ident for thread in threading.enumerate()])
