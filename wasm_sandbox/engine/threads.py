"""The threads on which guests run.

On the main thread a callback would swallow Ctrl-C, and on a small stack a guest could segfault the host.
"""

from __future__ import annotations

from .._util.threads import HOST_STACK_BYTES, Pool

WASM_STACK_BYTES = 32 << 20
# A long run may have touched its whole stack. Ending the thread gives that memory back.
guest_threads = Pool(stack_bytes=WASM_STACK_BYTES + HOST_STACK_BYTES, retire_after=0.05)
on_guest_thread = guest_threads.call
