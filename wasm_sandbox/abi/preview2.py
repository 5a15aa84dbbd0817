"""All of WASI 0.2 that the guest gets: clocks, entropy, an empty environment and no network, plus files and streams.

An import that is in no table ends the run.
"""

from __future__ import annotations

from struct import Struct

from ..engine.faults import GuestExit, GuestFault
from ..system.clock import STEP_NS
from ..system.handles import ALWAYS_READY, PLACEHOLDER, STDERR, STDIN, STDOUT, Timer
from . import preview2_files, preview2_streams
from .host import MAX_TRANSFER_BYTES, POINTER_AND_SIZE, Host, Table

IMPORTS = Table(preview2_files.IMPORTS | preview2_streams.IMPORTS)
add = IMPORTS.add

_DATETIME = Struct("<QI")
_NONE = Struct("<B")
_ERROR = Struct("<B3xB")
_ACCESS_DENIED = 1
_MAX_POLLABLES = 4096
_SECOND_NS = 10**9

add("cli/stdin", "get-stdin")(lambda host: STDIN)
add("cli/stdout", "get-stdout")(lambda host: STDOUT)
add("cli/stderr", "get-stderr")(lambda host: STDERR)
add("clocks/monotonic-clock", "now")(lambda host: host.system.clock.monotonic_ns())
add("clocks/monotonic-clock", "resolution")(lambda host: STEP_NS)
add("clocks/wall-clock", "resolution")(lambda host, out: host.memory.pack(_DATETIME, out, 0, STEP_NS))
add("io/streams", "[method]input-stream.subscribe", "[method]output-stream.subscribe")(lambda host, _: ALWAYS_READY)
add("sockets/instance-network", "instance-network")(lambda host: PLACEHOLDER)


@add("io/error", "[resource-drop]error")
@add("io/poll", "[resource-drop]pollable")
@add("io/streams", "[resource-drop]input-stream", "[resource-drop]output-stream")
@add("filesystem/types", "[resource-drop]descriptor", "[resource-drop]directory-entry-stream")
def drop(host: Host, handle: int) -> None:
    host.system.close(handle)


@add("cli/environment", "get-environment", "get-arguments")
def empty_list(host: Host, out: int) -> None:
    host.memory.pack(POINTER_AND_SIZE, out, *host.give(b"", 4))


@add("cli/terminal-stdin", "get-terminal-stdin")
@add("cli/terminal-stdout", "get-terminal-stdout")
@add("cli/terminal-stderr", "get-terminal-stderr")
def no_terminal(host: Host, out: int) -> None:
    host.memory.pack(_NONE, out, 0)


@add("cli/exit", "exit")
def exit_guest(host: Host, failed: int) -> None:
    raise GuestExit(1 if failed else 0)


@add("sockets/tcp-create-socket", "create-tcp-socket")
@add("sockets/udp-create-socket", "create-udp-socket")
@add("sockets/ip-name-lookup", "resolve-addresses")
def no_network(host: Host, *arguments: int) -> None:
    host.memory.pack(_ERROR, arguments[-1], 1, _ACCESS_DENIED)


@add("random/random", "get-random-bytes")
def random_bytes(host: Host, size: int, out: int) -> None:
    if size > MAX_TRANSFER_BYTES:
        raise GuestFault("it asked for too many random bytes at once")
    host.memory.pack(POINTER_AND_SIZE, out, *host.give(host.system.entropy.take(size)))


@add("clocks/wall-clock", "now")
def wall_now(host: Host, out: int) -> None:
    host.memory.pack(_DATETIME, out, *divmod(host.system.clock.wall_ns(), _SECOND_NS))


@add("clocks/monotonic-clock", "subscribe-instant")
def timer_at(host: Host, instant_ns: int) -> int:
    return host.system.handles.add(Timer(instant_ns))


@add("clocks/monotonic-clock", "subscribe-duration")
def timer_after(host: Host, duration_ns: int) -> int:
    return timer_at(host, host.system.clock.monotonic_ns() + duration_ns)


def _ready_at(host: Host, handle: int) -> int:
    resource = host.system.handles.resources.get(handle)
    return resource.instant_ns if isinstance(resource, Timer) else 0


@add("io/poll", "[method]pollable.block")
def block(host: Host, handle: int) -> None:
    host.system.clock.sleep_until(_ready_at(host, handle))


@add("io/poll", "poll")
def poll(host: Host, address: int, count: int, out: int) -> None:
    if not 0 < count <= _MAX_POLLABLES:
        raise GuestFault(f"it polled {count} things")
    instants = [_ready_at(host, handle) for handle in memoryview(host.memory.read(address, 4 * count)).cast("I")]
    host.system.clock.sleep_until(min(instants))
    now_ns = max(host.system.clock.last_ns, min(instants))
    ready = [index.to_bytes(4, "little") for index, instant in enumerate(instants) if instant <= now_ns]
    host.memory.pack(POINTER_AND_SIZE, out, host.give(b"".join(ready), 4)[0], len(ready))
