"""What every import's handler is given, and how handlers are listed."""

from __future__ import annotations

import errno
from collections.abc import Callable
from dataclasses import dataclass
from struct import Struct
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from ..system import streams
from ..system.files import Descriptor
from ..system.nodes import File, failure
from ..system.system import System
from ..system.tree import MAX_PATH_BYTES

if TYPE_CHECKING:
    from ..engine.instance import Instance

# libc asks for a whole file in one read, and the answer needs room in the guest beside the buffer that it goes into.
MAX_TRANSFER_BYTES = 1 << 20
POINTER_AND_SIZE = Struct("<II")
F = TypeVar("F", bound=Callable[..., Any])


class Channel(Protocol):
    def exchange(self, host: Host, address: int, size: int) -> bytes:
        """Answers the message that lies there in the guest's memory."""

    def drain(self, host: Host) -> None:
        """Takes the output that waits in the guest's buffers."""


@dataclass
class Host:
    instance: Instance
    system: System
    channel: Channel
    # For a guest that reads the channel's reply from a descriptor.
    reply: bytes = b""

    def __post_init__(self) -> None:
        self.memory = self.instance.memory

    def give(self, data: bytes, alignment: int = 1) -> tuple[int, int]:
        """Copies `data` into memory that the guest allocates, and returns its address and size."""
        address = self.instance.allocate(len(data), alignment) if data else alignment
        self.memory.write(address, data)
        return address, len(data)

    def charge_for_files(self) -> None:
        tree = self.system.state.tree
        effort, tree.effort = tree.effort, 0
        self.instance.charge(effort)

    def write(self, descriptor: Descriptor, offset: int, data: memoryview) -> None:
        if isinstance(descriptor.node, File) and descriptor.node.kind in ("stdout", "stderr"):
            self.channel.drain(self)
        streams.write(self.system, descriptor, offset, data)

    def path(self, address: int, size: int) -> str:
        if size > MAX_PATH_BYTES:
            raise failure(errno.ENAMETOOLONG)
        try:
            return self.memory.read(address, size).decode()
        except UnicodeDecodeError:
            raise failure(errno.EILSEQ) from None


class Table(dict[tuple[str, str], Callable[..., Any]]):
    """Handlers, by the module and name that a guest imports them under."""

    def add(self, interface: str, *names: str) -> Callable[[F], F]:
        def register(handler: F) -> F:
            self.update({(f"wasi:{interface}@0.2.0", name): handler for name in names})
            return handler

        return register
