"""A guest's memory and instance with no guest behind them, and a clock that never waits."""

import ctypes

from wasm_sandbox import Limits
from wasm_sandbox._util.deadline import Deadline
from wasm_sandbox.engine.faults import GuestOutOfMemory
from wasm_sandbox.engine.memory import PAGE_BYTES, Memory
from wasm_sandbox.system.host_io import Overslept
from wasm_sandbox.system.live_io import SeededIO

# The allocator hands out the upper half.
SIZE, HEAP = PAGE_BYTES, PAGE_BYTES // 2
NO_DEADLINE = Deadline()
_USUAL_LIMITS = Limits()


class PlainMemory(Memory):
    """The product's own bounds checks, over a bytearray. It starts as `pattern`, so that any write shows."""

    size = SIZE

    def __init__(self, pattern):
        self.pattern, self.content = pattern, bytearray(pattern)
        self.base = ctypes.addressof(ctypes.c_char.from_buffer(self.content))
        self._view, self._known_size, self.moved_bytes = memoryview(self.content), SIZE, 0

    def restore(self, ranges):
        """Puts the pattern back in these ranges, and fails if anything else was written."""
        content, pattern = self.content, self.pattern
        for start, end in ranges:
            content[start:end] = pattern[start:end]
        if content != pattern:
            changed = [at for at in range(SIZE) if content[at] != pattern[at]]
            content[:] = pattern
            raise AssertionError(f"the host wrote from {changed[0]} to {changed[-1]}, outside {ranges}")


class NoInstance:
    """All that a handler asks of an instance. `next_address` is what the allocator will answer."""

    def __init__(self, memory):
        self.memory, self.next_address, self.allocated, self.fuel = memory, HEAP, [], 0

    def allocate(self, size, alignment=1):
        if not (address := self.next_address):
            raise GuestOutOfMemory
        self.next_address += size
        self.allocated.append((address, address + size))
        return address

    def charge(self, fuel):
        assert fuel >= 0, "the guest was paid"
        self.fuel += fuel

    def run(self, entry, host, deadline, **limits):
        entry(host)

    def unwatch(self):
        pass


class InstantIO(SeededIO):
    def __init__(self):
        super().__init__(NO_DEADLINE, _USUAL_LIMITS, 0)

    def sleep(self, duration_ns):
        assert duration_ns > 0
        if duration_ns > 3600 * 10**9:
            raise Overslept
        self.note_wait(duration_ns)
