"""An instance that prepares things for later runs. It runs no user's code, has no tools, and has its own budget."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from .._util.deadline import Deadline
from ..engine.image import Image
from ..engine.instance import Instance
from ..engine.program import Entry, Program
from ..errors import SetupError
from ..limits import MIB, Limits
from ..run.live_io import LiveIO
from ..system.layers import Layer
from ..system.system import System, Times
from ..tools.catalogue import Catalogue
from ..tools.gate import Gate
from .job import Job
from .turn import Turn

BUDGET = Limits(timeout=600, fuel=10**13, memory_bytes=2048 * MIB, file_bytes=1024 * MIB)
# Handles that an image holds on to must not be mistaken for a run's own.
_FIRST_HANDLE = 1 << 30


class ImageBuilder:
    """Entropy and clocks are fixed, so the same jobs give the same image on every machine."""

    def __init__(self, instance: Instance, layers: dict[str, Layer], monotonic_ns: int) -> None:
        self.instance = instance
        self._control = Deadline()
        gate = Gate(Catalogue({}, None, None, None), BUDGET, None, self._control)
        self._io = LiveIO(gate, self._control, BUDGET, seed=0, loop=None)
        self.system = System(self._io, BUDGET, layers, times=Times(monotonic_ns))
        self.system.handles.last = _FIRST_HANDLE

    def do(self, job: Job, failure: str, entry: Entry | None = None) -> None:
        self._control.start_clock(BUDGET.timeout)
        ending = Turn(self.instance, job, self.system, self._io, BUDGET).take(self._control, entry)
        if ending.status != "ok":
            raise SetupError(f"{failure}:\n{ending.error}\n{self.system.stderr.finish()}".rstrip())


@contextmanager
def workshop(program: Program, image: Image | None, layers: dict[str, Layer]) -> Iterator[ImageBuilder]:
    instance = Instance(program, image)
    try:
        yield ImageBuilder(instance, layers, 0 if image is None else 60 * 10**9)
    finally:
        instance.close()
