"""The parent's decisions on how its workers are confined. No worker has a say in them."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass, fields, replace
from pathlib import Path

from ...contract import ExecutorInfo
from ...errors import SetupError, UsageError
from ...mount import Mount
from . import trial
from .grants import Grants, grants_for, writable_folders
from .trial import Confinement


@dataclass(frozen=True, kw_only=True, eq=False)
class ProcessInfo(ExecutorInfo):
    confinement: Confinement

    def __eq__(self, other: object) -> bool:
        """Executors that offer the same to the code are equal, however they are confined."""
        if not isinstance(other, ExecutorInfo):
            return NotImplemented
        return all(getattr(self, field.name) == getattr(other, field.name) for field in fields(ExecutorInfo))


class Policy:
    def __init__(self, mode: object, cache: str) -> None:
        self._mode = str(mode).strip().lower()
        if self._mode not in ("auto", "required", "off"):
            raise UsageError(f"confinement is 'auto', 'required' or 'off', not {mode!r}")
        self._cache = cache

    def walls(self) -> Confinement:
        """The first call in a process blocks, for the trial."""
        return Confinement(gaps=("confinement is off",)) if self._mode == "off" else trial.on_this_machine()

    def describe(self, info: ExecutorInfo, mounts: Collection[Mount]) -> ProcessInfo:
        return ProcessInfo(**vars(info), confinement=self._with(mounts))

    def check(self, mounts: Collection[Mount]) -> None:
        if self._mode == "required" and (gaps := self._with(mounts).gaps):
            error = SetupError if self.walls().gaps else UsageError
            raise error(f"Confinement is required, but {'; and '.join(gaps)}")

    def grants(self, mounts: Collection[Mount]) -> Grants:
        """Runs share a worker only if these are equal."""
        self.check(mounts)
        walls = self.walls()
        return grants_for(mounts) if walls.seccomp or walls.landlock else frozenset()

    def _with(self, mounts: Collection[Mount]) -> Confinement:
        walls = self.walls()
        return replace(walls, gaps=(*walls.gaps, *self._gaps_from(mounts))) if walls.landlock else walls

    def _gaps_from(self, mounts: Collection[Mount]) -> Iterator[str]:
        for mount in mounts:
            for folder in writable_folders(grants_for([mount])):
                name = f"the rw mount at {mount.guest_path}"
                if not os.path.isdir(mount.host_path):
                    yield f"{name} is one file, which lets a worker change all of {folder}"
                cache = Path(os.path.realpath(self._cache))
                if cache.is_relative_to(folder) or Path(folder).is_relative_to(cache):
                    yield f"{name} lets a worker change the cache in {cache}"
