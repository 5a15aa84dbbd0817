"""One live guest. One thread at a time uses it, and only one of `guest_threads` calls into it."""

from __future__ import annotations

import ctypes
from ctypes import byref
from typing import TYPE_CHECKING, Any

from .._util import real
from .._util.deadline import Deadline, Stopped
from .._util.watchdog import watchdog
from . import native
from .cores import Contender, cores
from .faults import GuestFault, GuestOutOfMemory, Trapped
from .image import Addresses, Image, discard, encode_image
from .memory import PAGE_BYTES, Memory
from .program import Entry, Program

if TYPE_CHECKING:
    from .rewinder import Rewinder

# wasmtime charges about 5 for a host call, whatever it does. This is nearer to the time that one takes.
HOST_CALL_FUEL = 20_000
# Charges add up to this much before the engine is told of them.
_SETTLE_FUEL = 10_000_000
_MAX_TABLE_ELEMENTS = 1 << 20
# Room for a call's arguments or results.
_CALL_BYTES = 16 * native.RAW_VALUE_BYTES
_this_thread = real.ThreadLocal()
# The stores of the instances that will be closed some day, which frees their address space.
open_instances: set[int] = set()


class Instance:
    def __init__(self, program: Program, image: Image | None = None) -> None:
        self.trapped = False
        self.rewinder: Rewinder | None = None
        self._program = program
        self._exports: dict[str, tuple[int, native.Extern]] = {}
        self._last_globals: dict[str, int] = {}
        self._raw_globals: list[tuple[int, Any]] = []
        self._host: object = None
        self._contender = Contender(Deadline())
        self._failure: BaseException | None = None
        self._depth = self._fuel = self._unsettled = self._memory_limit = 0
        # The engine writes into these. They are made once, since making them costs more than a call.
        self._call_values = ctypes.create_string_buffer(_CALL_BYTES)
        self._trap, self._number = ctypes.c_void_p(), ctypes.c_uint64()
        self._trap_at, self._number_at = ctypes.addressof(self._trap), ctypes.addressof(self._number)
        # The values of the last host call. Those of a loop's calls lie at one place on the stack.
        self._slots_at, self._slots = (0, 0), memoryview(b"")
        self._store = native.store_new(program.engine.address, None, None)
        self._context = native.store_context(self._store)
        try:
            self._instantiate(image)
        except BaseException:
            native.store_delete(self._store)
            raise
        open_instances.add(self._store)

    def _instantiate(self, image: Image | None) -> None:
        self._limit_memory(self._program.engine.max_memory_bytes)
        native.store_on_epoch(self._store, _on_epoch, None, None)
        native.set_epoch_deadline(self._context, 1 << 32)
        native.check(native.set_fuel(self._context, 1 << 32))
        self._handle, trap = native.InstanceHandle(), ctypes.c_void_p()
        native.check(native.instantiate(self._program.address, self._context, byref(self._handle), byref(trap)))
        if trap.value:
            raise Trapped(native.take_trap(trap.value))
        native.set_epoch_deadline(self._context, 1)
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
            self._exports[name] = ctypes.addressof(found) + native.EXTERN_PAYLOAD, found
        return self._exports[name][0]

    def _limit_memory(self, size: int) -> None:
        native.store_limiter(self._store, size, _MAX_TABLE_ELEMENTS, 1, 1, 1)
        self._memory_limit = size

    def grow_to(self, size: int) -> None:
        if (missing := size - self.memory.size) > 0:
            self._limit_memory(self._program.engine.max_memory_bytes)
            pages = missing // PAGE_BYTES
            native.check(native.memory_grow(self._context, self._export("memory"), pages, self._number_at))

    def _global(self, name: str) -> Any:
        value = native.Value()
        native.global_get(self._context, self._export(name), byref(value))
        return value

    def get_globals(self) -> dict[str, int]:
        return {name: self._global(name).of.i32 for name in self._program.globals}

    def set_globals(self, values: dict[str, int]) -> None:
        # A spare is given the same ones after every run, so their C form is kept.
        if values != self._last_globals:
            self._last_globals = values
            self._raw_globals = [self._raw_global(name, number) for name, number in values.items()]
        for export, value in self._raw_globals:
            native.check(native.global_set(self._context, export, value))

    def _raw_global(self, name: str, number: int) -> tuple[int, Any]:
        value = self._global(name)
        value.of.i32 = number
        return self._export(name), byref(value)

    def snapshot(self, addresses: Addresses | None = None) -> bytes:
        return encode_image(self.memory.read(0, self.memory.size), self.get_globals(), addresses)

    def run(self, entry: Entry | None, host: object, deadline: Deadline, *, fuel: int, memory_bytes: int) -> None:
        """Calls the guest, by default its program's entry, under these limits. Each import's handler gets `host`."""
        self._host = host
        self._contender = Contender(deadline)
        self._fuel = fuel
        self._unsettled = self.memory.moved_bytes = 0
        if memory_bytes != self._memory_limit:
            self._limit_memory(memory_bytes)
        native.check(native.set_fuel(self._context, fuel))
        self._program.engine.trap_handlers.restore()
        watchdog.watch(self._on_tick)
        _this_thread.instance = self
        try:
            cores.enter(self._contender)
            (entry or self._program.entry)(self)
        finally:
            self.unwatch()
            _this_thread.instance = self._host = None

    def unwatch(self) -> None:
        watchdog.forget(self._on_tick)
        cores.leave(self._contender)

    def call(self, function: str, *arguments: int) -> tuple[int, ...]:
        """Calls an export from inside `run`."""
        parameters, results = self._program.functions[function]
        count = max(parameters.size, results.size) // native.RAW_VALUE_BYTES
        values = ctypes.create_string_buffer(_CALL_BYTES) if self._depth else self._call_values
        parameters.pack_into(values, 0, *arguments)
        self._depth += 1
        error = native.call(self._context, self._export(function), values, count, self._trap_at)
        self._depth -= 1
        if error or self._trap.value:
            self._raise_for(error)
        return results.unpack_from(values)

    def _raise_for(self, error: int) -> None:
        self.trapped = True
        kind = native.take_trap(self._trap.value) if self._trap.value else native.take_error(error)
        self._trap.value = None
        try:
            raise self._failure or Trapped(kind)
        finally:
            self._failure = None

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
        native.check(native.get_fuel(self._context, self._number_at))
        return self._number.value

    def charge(self, fuel: int) -> None:
        """Bills the guest for the host's work: this much, and one for each byte copied."""
        self._unsettled += fuel
        if (owed := self._unsettled + self.memory.moved_bytes) >= _SETTLE_FUEL:
            self._unsettled = self.memory.moved_bytes = 0
            left = max(0, self._fuel_left() - owed)
            native.check(native.set_fuel(self._context, left))
            if not left:
                raise Trapped("out_of_fuel")

    def _on_tick(self) -> None:
        contender, engine = self._contender, self._program.engine
        engine.trap_handlers.restore_if_toggled()
        contender.deadline.on_tick()
        if contender.deadline.reason is not None or cores.need_sharing(contender):
            # The epoch is shared: every running guest now calls `_on_epoch`, which says whether it goes on.
            native.increment_epoch(engine.address)

    def abandon(self) -> None:
        """From another thread, while the guest's is held in a host call that will end in a trap."""
        self.trapped = True
        open_instances.discard(self._store)
        discard(self.memory)

    def close(self) -> None:
        assert not self._depth, "closing a store during a call is a segfault"
        store, self._store = self._store, None
        if store is not None:
            self.rewinder = None
            self.memory.close()
            open_instances.discard(store)
            native.store_delete(store)


# No exception may leave these two: ctypes would print it and let the guest go on with a false answer.


@native.HostCallback  # type: ignore[untyped-decorator]
def on_host_call(index: int, caller: int, values: int, count: int) -> Any:
    instance: Instance | None = getattr(_this_thread, "instance", None)
    try:
        if instance is None or instance._depth != 1:
            raise GuestFault("it called an import from its allocator")
        instance._contender.deadline.check()
        instance.charge(HOST_CALL_FUEL)
        handler, arguments, result = instance._program.bindings[index]
        if (values, count) != instance._slots_at:
            instance._slots_at = values, count
            instance._slots = native.view(values, count * native.RAW_VALUE_BYTES) if count else memoryview(b"")
        slots = instance._slots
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
    instance: Instance = _this_thread.instance
    deadline = instance._contender.deadline
    try:
        if deadline.reason is None:
            cores.share(instance._contender)
        if deadline.reason is not None:
            raise Stopped(deadline.reason)
        next_deadline[0] = 1
        return None
    except BaseException as error:
        instance._failure = error
        return native.new_error(b"stopped")
