"""What tells one kind of guest from another."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from .._util import forking
from ..engine.program import Entry, Imports, Program
from ..engine.start import load_program
from ..limits import DEFAULTS, Limits

if TYPE_CHECKING:
    from .guest import Guest


@dataclass(eq=False)
class Driver:
    kind: str
    imports: Imports
    make: Callable[[], Guest]
    entry: Entry | None = None
    limits: Limits = DEFAULTS
    packages: tuple[str, ...] = ()
    _guest: Guest | None = None
    _lock: forking.Lock = field(default_factory=forking.Lock)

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
