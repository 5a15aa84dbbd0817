"""A guest that is ready to run: its program, its image and the files that come with it."""

from __future__ import annotations

from ..engine.image import Image
from ..engine.instance import Instance
from ..engine.native import NativeError
from ..engine.program import Program
from ..engine.spares import Spares
from ..errors import SetupError, UsageError
from ..limits import MIB, Limits, size_text
from ..system.layers import Layer


class Guest:
    def __init__(self, key: str, program: Program, image: Image, layers: dict[str, Layer]) -> None:
        """`key` names everything that the image was made from."""
        self.key = key
        self.program = program
        self.image = image
        self.layers = layers
        self.spares = Spares(program, image)

    def instantiate(self, limits: Limits) -> Instance:
        least, most = -(-len(self.image.memory) // MIB) * MIB, self.program.engine.max_memory_bytes
        if not least <= limits.memory_bytes <= most:
            span = f"from {size_text(least)}, the interpreter's own size, to {size_text(most)}"
            raise UsageError(f"memory_bytes must be {span}, not {size_text(limits.memory_bytes)}")
        try:
            return self.spares.take()
        except (NativeError, OSError) as error:
            raise SetupError(f"The host has no room for another instance: {error}") from error
