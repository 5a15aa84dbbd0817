"""What every import's handler is given, and how handlers are listed."""

from __future__ import annotations

import errno
from collections.abc import Callable
from struct import Struct
from typing import TYPE_CHECKING, Any, TypeVar

from .._util.objects import lazy
from ..system.bounds import MAX_PATH_BYTES

if TYPE_CHECKING:
    from ..engine.instance import Instance
    from ..system.system import System

# libc asks for a whole file in one read, and the answer needs room in the guest beside the buffer that it goes into.
MAX_TRANSFER_BYTES = 1 << 20
POINTER_AND_SIZE = Struct("<II")
F = TypeVar("F", bound=Callable[..., Any])


class Host:
    """One run, as an import's handler sees it. `guests/channel.py` completes it."""

    # For a guest that reads the channel's reply from a descriptor.
    reply = b""

    def __init__(self, instance: Instance) -> None:
        self.instance = instance
        self.memory = instance.memory

    @lazy
    def system(self) -> System:
        return self.open_system()

    def open_system(self) -> System:
        """Called at the guest's first WASI call. From then on, it may have open files."""
        raise NotImplementedError

    def exchange(self, address: int, size: int) -> bytes:
        """Answers the message that lies there in the guest's memory."""
        raise NotImplementedError

    def drain(self) -> None:
        """Takes the output that waits in the guest's buffers."""
        raise NotImplementedError

    def give(self, data: bytes, alignment: int = 1) -> tuple[int, int]:
        """Copies `data` into memory that the guest allocates, and returns its address and size."""
        address = self.instance.allocate(len(data), alignment) if data else alignment
        self.memory.write(address, data)
        return address, len(data)

    def charge_for_files(self) -> None:
        tree = self.system.state.tree
        effort, tree.effort = tree.effort, 0
        self.instance.charge(effort)

    def path(self, address: int, size: int) -> str:
        if size > MAX_PATH_BYTES:
            raise OSError(errno.ENAMETOOLONG, "File name too long")
        try:
            return self.memory.read(address, size).decode()
        except UnicodeDecodeError:
            raise OSError(errno.EILSEQ, "The name is not UTF-8") from None


class Table(dict[tuple[str, str], Callable[..., Any]]):
    """Handlers, by the module and name that a guest imports them under."""

    def add(self, interface: str, *names: str) -> Callable[[F], F]:
        def register(handler: F) -> F:
            self.update({(f"wasi:{interface}@0.2.0", name): handler for name in names})
            return handler

        return register
