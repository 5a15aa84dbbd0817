"""A guest that is ready to run: its program, its image and the files that come with it."""

from __future__ import annotations

from pathlib import Path

from .._util.deadline import Deadline
from ..engine.cache import InMemory, mapped
from ..engine.image import Image
from ..engine.instance import Instance
from ..engine.native import NativeError
from ..engine.program import Program
from ..engine.spares import Spares
from ..errors import SetupError, UsageError
from ..limits import MIB, Limits, size_text
from ..system.layers import Archive, Layer
from .driver import Driver
from .parts import IMAGE, Part, part_of


class Guest:
    def __init__(
        self, driver: Driver, program: Program, image: Image, layers: dict[str, Layer], parts: dict[str, Part]
    ) -> None:
        """The parts are the module, the image and each layer."""
        self.driver, self.kind = driver, driver.kind
        self.program = program
        self.image = image
        self.layers = layers
        self.parts = parts
        self.part_ids = {name: part.id for name, part in sorted(parts.items())}
        self._least_memory_bytes = -(-len(image.memory) // MIB) * MIB
        self.spares = Spares(program, image)

    def with_image(self, entry: Path | InMemory) -> Guest:
        return Guest(self.driver, self.program, Image(entry), self.layers, self.parts | {IMAGE: part_of(entry)})

    def with_layer(self, name: str, entry: Path | InMemory) -> Guest:
        layers = self.layers | {name: Archive(mapped(entry).toreadonly)}
        return Guest(self.driver, self.program, self.image, layers, self.parts | {name: part_of(entry)})

    def check_memory_limit(self, limits: Limits) -> None:
        least, most = self._least_memory_bytes, self.program.engine.max_memory_bytes
        if not least <= limits.memory_bytes <= most:
            span = f"from {size_text(least)}, the interpreter's own size, to {size_text(most)}"
            raise UsageError(f"memory_bytes must be {span}, not {size_text(limits.memory_bytes)}")

    def instantiate(self, limits: Limits, deadline: Deadline | None = None) -> Instance:
        """With a deadline, it waits for room while other runs may still free some."""
        self.check_memory_limit(limits)
        try:
            return self.spares.take(deadline)
        except (NativeError, OSError) as error:
            raise SetupError(f"The host has no room for another instance: {error}") from error
