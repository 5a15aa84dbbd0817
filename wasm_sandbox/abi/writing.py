"""Writing to a descriptor, for both kinds of WASI."""

from __future__ import annotations

from ..system import streams
from ..system.files import Descriptor
from ..system.nodes import File
from .host import Host


def write_to(host: Host, descriptor: Descriptor, offset: int, data: memoryview) -> None:
    if isinstance(descriptor.node, File) and descriptor.node.kind in ("stdout", "stderr"):
        # What the guest printed earlier may still wait in its buffer.
        host.drain()
    streams.write(host.system, descriptor, offset, data)
