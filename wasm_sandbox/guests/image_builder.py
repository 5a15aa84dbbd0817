"""An instance that prepares things for later runs. It runs no user's code, has no tools, and has its own budget."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from .._util.deadline import Deadline
from ..engine.image import Addresses, Image
from ..engine.instance import Instance
from ..engine.program import Entry, Program
from ..errors import SetupError
from ..limits import MIB, Limits
from ..system.layers import Layer
from ..system.live_io import SeededIO
from ..system.system import System, Times
from .channel import Channel
from .job import Job
from .tool_calls import NoTools
from .world import ReadyWorld

BUDGET = Limits(timeout=600, fuel=10**13, memory_bytes=2048 * MIB, file_bytes=1024 * MIB)
# Handles that an image holds on to must not be mistaken for a run's own.
_FIRST_HANDLE = 1 << 30


class ImageBuilder:
    """Entropy and clocks are fixed, so the same jobs give the same image on every machine."""

    def __init__(
        self, instance: Instance, addresses: Addresses | None, layers: dict[str, Layer], monotonic_ns: int
    ) -> None:
        self._instance = instance
        self._addresses = addresses
        self._deadline = Deadline()
        self.system = System(SeededIO(self._deadline, BUDGET, 0), BUDGET, layers, times=Times(monotonic_ns))
        self.system.handles.last = _FIRST_HANDLE

    def do(self, job: Job, failure: str, entry: Entry | None = None) -> None:
        self._deadline.start_clock(BUDGET.timeout)
        channel = Channel(self._instance, self._addresses, ReadyWorld(self.system, NoTools()), BUDGET)
        outcome = channel.run(job, self._deadline, entry=entry)
        if outcome.status != "ok":
            raise SetupError(f"{failure}:\n{outcome.error}\n{self.system.stderr.finish()}".rstrip())
        if channel.addresses is not None and channel.addresses.tray:
            self._addresses = channel.addresses

    def image(self) -> bytes:
        return self._instance.snapshot(self._addresses)


@contextmanager
def building(program: Program, image: Image | None, layers: dict[str, Layer]) -> Iterator[ImageBuilder]:
    """Starts from the image, or from the bare module."""
    instance = Instance(program, image)
    try:
        yield ImageBuilder(instance, image.addresses if image else None, layers, 60 * 10**9 if image else 0)
    finally:
        instance.close()
