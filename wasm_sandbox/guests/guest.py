"""A guest that is ready to run: its program, its image and the files that come with it."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from .._util import forking
from .._util.deadline import Deadline
from ..engine.cache import InMemory, mapped
from ..engine.image import Image
from ..engine.instance import Instance
from ..engine.native import NativeError
from ..engine.program import Entry, Imports, Program
from ..engine.spares import Spares
from ..engine.start import load_program
from ..errors import SetupError, UsageError
from ..limits import DEFAULTS, MIB, Limits, size_text
from ..system.layers import Archive, Layer
from .parts import IMAGE, Part, part_of


class Driver:
    """What tells one kind of guest from another."""

    def __init__(
        self,
        kind: str,
        imports: Callable[[], Imports],
        make: Callable[[], Guest],
        entry: Entry | None = None,
        limits: Limits = DEFAULTS,
        packages: tuple[str, ...] = (),
        extras: Callable[[], tuple[str, ...]] = tuple,
    ) -> None:
        """`packages` are built into it. `extras` names those on the host that it gets without being asked."""
        self.kind = kind
        self.imports = imports
        self.make = make
        self.entry = entry
        self.limits = limits
        self.packages = packages
        self.extras = extras
        self._guest: Guest | None = None
        self._lock = forking.Lock()

    def load(self) -> Guest:
        """Call it on a guest thread. The first call in a process may have to compile."""
        if self._guest is None:
            with self._lock:
                self._guest = self._guest or self.make()
        return self._guest

    def program(self, wasm: Callable[[], bytes], wasm_hash: str) -> Program:
        program = load_program(wasm, wasm_hash, self.imports)
        program.entry = self.entry or program.entry
        return program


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
