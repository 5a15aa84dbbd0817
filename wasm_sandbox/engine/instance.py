"""One live guest. One thread at a time uses it, and that thread is one of `guest_threads`."""

from __future__ import annotations

import ctypes
import threading
from ctypes import byref
from typing import Any

from .._util.deadline import Deadline, Stopped, watchdog
from . import native
from .faults import GuestFault, GuestOutOfMemory, Trapped
from .image import Image, discard, encode_image
from .memory import PAGE_BYTES, Memory
from .program import Entry, Program

# wasmtime charges about 5 for a host call, whatever it does. This is nearer to the time that one takes.
HOST_CALL_FUEL = 20_000
_SETTLE_FUEL = 1_000_000
_MAX_TABLE_ELEMENTS = 1 << 20
_running = threading.local()


class Instance:
    def __init__(self, program: Program, image: Image | None = None) -> None:
        self._program = program
        self._exports: dict[str, native.Extern] = {}
        self._host: object = None
        self._control = Deadline()
        self._failure: BaseException | None = None
        self.trapped = False
        self._depth = self._fuel = self._unsettled = 0
        self._store = native.store_new(program.engine.address, None, None)
        self._context = native.store_context(self._store)
        try:
            self._instantiate(image)
        except BaseException:
            native.store_delete(self._store)
            raise

    def _instantiate(self, image: Image | None) -> None:
        self._limit_memory(self._program.engine.max_memory_bytes)
        native.store_on_epoch(self._store, _on_epoch, None, None)
        native.set_epoch_deadline(self._context, 1 << 32)
        native.check(native.set_fuel(self._context, 1 << 32))
        self._handle, trap = native.InstanceHandle(), ctypes.c_void_p()
        native.check(native.instantiate(self._program.address, self._context, byref(self._handle), byref(trap)))
        if trap.value:
            raise Trapped(native.take_trap(trap.value))
        self.memory = Memory(self._context, self._export("memory"))
        if image is not None:
            self.grow_to(len(image.memory))
            image.load_into(self.memory)
            self.set_globals(image.globals)

    def _export(self, name: str) -> int:
        if name not in self._exports:
            found, encoded = native.Extern(), name.encode()
            if not native.get_export(self._context, byref(self._handle), encoded, len(encoded), byref(found)):
                raise GuestFault(f"it does not export {name}")
            self._exports[name] = found
        return int(ctypes.addressof(self._exports[name]) + native.EXTERN_PAYLOAD)

    def _limit_memory(self, size: int) -> None:
        native.store_limiter(self._store, size, _MAX_TABLE_ELEMENTS, 1, 1, 1)

    def grow_to(self, size: int) -> None:
        if (missing := size - self.memory.size) > 0:
            pages, previous = missing // PAGE_BYTES, ctypes.c_uint64()
            native.check(native.memory_grow(self._context, self._export("memory"), pages, byref(previous)))

    def _global(self, name: str) -> Any:
        value = native.Value()
        native.global_get(self._context, self._export(name), byref(value))
        return value

    def get_globals(self) -> dict[str, int]:
        return {name: self._global(name).of.i32 for name in self._program.globals}

    def set_globals(self, values: dict[str, int]) -> None:
        for name, number in values.items():
            value = self._global(name)
            value.of.i32 = number
            native.check(native.global_set(self._context, self._export(name), byref(value)))

    def snapshot(self, channel: int = 1) -> bytes:
        return encode_image(self.memory.read(0, self.memory.size), self.get_globals(), channel)

    def run(self, entry: Entry | None, host: object, control: Deadline, *, fuel: int, memory_bytes: int) -> None:
        """Calls the guest, by default its program's entry, under these limits. Each import's handler gets `host`."""
        self._host, self._control, self._fuel = host, control, fuel
        self._unsettled = self.memory.moved_bytes = 0
        self._limit_memory(memory_bytes)
        native.check(native.set_fuel(self._context, fuel))
        native.set_epoch_deadline(self._context, 1)
        self._program.engine.trap_handlers.restore()
        _running.instance = self
        watchdog.watch(self._poll)
        try:
            (entry or self._program.entry)(self)
        finally:
            self.unwatch()
            _running.instance = self._host = None

    def unwatch(self) -> None:
        watchdog.forget(self._poll)

    def call(self, function: str, *arguments: int) -> tuple[int, ...]:
        """Calls an export from inside `run`."""
        parameters, results = self._program.functions[function]
        size = max(parameters.size, results.size)
        values, trap = ctypes.create_string_buffer(size + native.RAW_VALUE_BYTES), ctypes.c_void_p()
        parameters.pack_into(values, 0, *arguments)
        self._depth += 1
        error = native.call(self._context, self._export(function), values, size // native.RAW_VALUE_BYTES, byref(trap))
        self._depth -= 1
        if error or trap.value:
            self.trapped = True
            kind = native.take_trap(trap.value) if trap.value else native.take_error(error)
            try:
                raise self._failure or Trapped(kind)
            finally:
                self._failure = None
        return results.unpack_from(values)

    def allocate(self, size: int, alignment: int = 1) -> int:
        is_component = "cabi_realloc" in self._program.functions
        (address,) = self.call("cabi_realloc", 0, 0, alignment, size) if is_component else self.call("host_alloc", size)
        if not address:
            raise GuestOutOfMemory
        return address

    @property
    def fuel_used(self) -> int:
        return min(self._fuel, self._fuel - self._fuel_left() + self._unsettled + self.memory.moved_bytes)

    def _fuel_left(self) -> int:
        left = ctypes.c_uint64()
        native.check(native.get_fuel(self._context, byref(left)))
        return left.value

    def charge(self, fuel: int) -> None:
        """Bills the guest for the host's work: this much, and one for each byte copied."""
        self._unsettled += fuel
        if (owed := self._unsettled + self.memory.moved_bytes) >= _SETTLE_FUEL:
            self._unsettled = self.memory.moved_bytes = 0
            left = max(0, self._fuel_left() - owed)
            native.check(native.set_fuel(self._context, left))
            if not left:
                raise Trapped("out_of_fuel")

    def _poll(self) -> None:
        self._program.engine.trap_handlers.restore()
        self._control.poll()
        if self._control.reason is not None:
            # The epoch is shared: every running guest now asks `_on_epoch`, and the others go on.
            native.increment_epoch(self._program.engine.address)

    def abandon(self) -> None:
        """From another thread, while the guest's is held in a host call that will end in a trap."""
        self.trapped = True
        discard(self.memory)

    def close(self) -> None:
        assert not self._depth, "closing a store during a call is a segfault"
        store, self._store = self._store, None
        if store is not None:
            self.memory.close()
            native.store_delete(store)


# No exception may leave these two: ctypes would print it and let the guest go on with a false answer.


@native.HostCallback  # type: ignore[untyped-decorator]
def on_host_call(index: int, caller: int, values: int, count: int) -> Any:
    instance: Instance | None = getattr(_running, "instance", None)
    try:
        if instance is None or instance._depth != 1:
            raise GuestFault("it called an import from its allocator")
        instance._control.check()
        instance.charge(HOST_CALL_FUEL)
        handler, arguments, result = instance._program.bindings[index]
        slots = native.view(values, count * native.RAW_VALUE_BYTES) if count else bytearray()
        answer = handler(instance._host, *arguments.unpack_from(slots))
        if result is not None:
            result.pack_into(slots, 0, answer)
        return None
    except BaseException as error:
        if instance is not None:
            instance._failure = error
        return native.new_trap(b"stopped", 7)


@native.EpochCallback  # type: ignore[untyped-decorator]
def _on_epoch(context: int, data: int, next_deadline: Any, kind: int) -> Any:
    instance: Instance = _running.instance
    if (reason := instance._control.reason) is None:
        next_deadline[0] = 1
        return None
    instance._failure = Stopped(reason)
    return native.new_error(b"stopped")
