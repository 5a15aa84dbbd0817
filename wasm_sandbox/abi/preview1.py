"""WASI preview 1, but for files: arguments, clocks, entropy, sleeping, and no network."""

from __future__ import annotations

import errno
from collections.abc import Sequence
from struct import Struct

from ..engine.faults import GuestExit, GuestFault
from ..system.clock import STEP_NS
from ..system.nodes import failure
from .host import MAX_TRANSFER_BYTES, Host, Table
from .preview1_files import FILES, U32, U64, add_to

_REALTIME, _CLOCK_EVENT, _ABSOLUTE = 0, 0, 1
_SUBSCRIPTION, _EVENT = Struct("<QB7xI4xQ8xH6x"), Struct("<QHB5xQ8x")
_MAX_SUBSCRIPTIONS = 4096
_COMMON = Table(FILES)
add = add_to(_COMMON)


def imports(arguments: Sequence[str], environment: Sequence[str]) -> Table:
    table = Table(_COMMON)
    for name, texts in (("args", arguments), ("environ", environment)):
        _add_strings(table, name, [text.encode() + b"\0" for text in texts])
    return table


def _add_strings(table: Table, name: str, strings: list[bytes]) -> None:
    @add_to(table)(f"{name}_sizes_get")
    def sizes(host: Host, count_out: int, size_out: int) -> None:
        host.memory.pack(U32, count_out, len(strings))
        host.memory.pack(U32, size_out, sum(map(len, strings)))

    @add_to(table)(f"{name}_get")
    def get(host: Host, pointers_out: int, out: int) -> None:
        for index, text in enumerate(strings):
            host.memory.write(out, text)
            host.memory.pack(U32, pointers_out + 4 * index, out)
            out += len(text)


@add("clock_res_get")
def resolution(host: Host, clock: int, out: int) -> None:
    host.memory.pack(U64, out, STEP_NS)


@add("clock_time_get")
def now(host: Host, clock: int, precision: int, out: int) -> None:
    source = host.system.clock
    host.memory.pack(U64, out, (source.wall_ns() if clock == _REALTIME else source.monotonic_ns()) % 2**64)


@add("random_get")
def random_bytes(host: Host, out: int, size: int) -> None:
    if size > MAX_TRANSFER_BYTES:
        raise failure(errno.EINVAL)
    host.memory.write(out, host.system.entropy.take(size))


@add("poll_oneoff")
def poll(host: Host, address: int, events_out: int, count: int, count_out: int) -> None:
    """A descriptor is always ready."""
    if not 0 < count <= _MAX_SUBSCRIPTIONS:
        raise GuestFault(f"it polled {count} things")
    clock, wanted = host.system.clock, []
    now_ns = clock.monotonic_ns()
    for tag, kind, which, time_ns, flags in _SUBSCRIPTION.iter_unpack(
        host.memory.read(address, count * _SUBSCRIPTION.size)
    ):
        if flags & _ABSOLUTE:
            time_ns -= clock.last_wall_ns if which == _REALTIME else now_ns
        wanted.append((now_ns + time_ns if kind == _CLOCK_EVENT else 0, tag, kind))
    first = min(wanted)[0]
    clock.sleep_until(first)
    ready = [_EVENT.pack(tag, 0, kind, 1) for instant, tag, kind in wanted if instant <= max(first, clock.last_ns)]
    host.memory.write(events_out, b"".join(ready))
    host.memory.pack(U32, count_out, len(ready))


@add("proc_exit")
def exit_guest(host: Host, code: int) -> None:
    raise GuestExit(code % 256)


@add("sched_yield")
def nothing_else_runs(host: Host) -> None:
    pass


@add("sock_accept", "sock_recv", "sock_send", "sock_shutdown")
def not_supported(host: Host, *arguments: int) -> None:
    raise failure(errno.ENOTSUP)
