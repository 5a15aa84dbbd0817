"""A guest with a sandbox's packages and preloaded modules added."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable
from functools import lru_cache
from types import ModuleType
from typing import TYPE_CHECKING, Any

from .._util.progress import progress
from ..engine import cache
from ..errors import UsageError
from ..system.layers import Bundle
from . import cpython
from .guest import Driver, Guest
from .job import Job, Rejected, language_of
from .parts import zipped

if TYPE_CHECKING:
    from .packages import Packages


class Environment:
    def __init__(
        self, packages: Iterable[str | os.PathLike[str]], preload: Iterable[str], guest: str = "default"
    ) -> None:
        self._driver = _driver(guest)
        self.limits = self._driver.limits
        if isinstance(packages, str | os.PathLike) or isinstance(preload, str):
            raise UsageError("packages and preload are lists, not single names")
        self._preload = tuple(preload)
        for name in self._preload:
            if not isinstance(name, str) or not all(part.isidentifier() for part in name.split(".")):
                raise UsageError(f"preload takes the names that modules are imported by, not {name!r}")
        self._packages: Packages | None = None
        listed, self._extras = list(packages), self._driver.extras()
        if wanted := [*listed, *self._extras]:
            from .packages import resolve

            self._packages = resolve(wanted)
        # Whether a first run may have to download, compile and link.
        self.may_link = self._packages is not None and _may_link(self._driver, self._packages)
        self._guest: Guest | None = None
        self.options: dict[str, Any] = {
            "packages": [os.fspath(item) for item in listed],
            "preload": self._preload,
            "guest": guest,
        }

    @property
    def packages(self) -> tuple[str, ...]:
        # The user's come first, since a prompt with little room cuts the end of the list.
        own, names = (*self._driver.packages, *self._extras), self._packages.names if self._packages else ()
        return (*(name for name in names if name not in own), *own)

    @property
    def languages(self) -> tuple[str, ...]:
        return ("python", "javascript") if _javascript().is_installed() else ("python",)

    def language(self, name: str | None) -> str:
        """Its usual name."""
        language = language_of(name)
        if language == "javascript" and not _javascript().is_installed():
            raise Rejected(
                f"JavaScript is not installed. Write Python. To add it, the host runs {_javascript().INSTALL}"
            )
        if language is None:
            raise Rejected(f"The language {(name or '')[:40]!r} is not available. Write Python")
        return language

    def load(self, language: str) -> Guest:
        """Call it on a guest thread."""
        if language == "javascript":
            return _javascript().DRIVER.load()  # type: ignore[no-any-return]
        self._guest = self._guest or _extended(self._driver, self._packages, self._preload, self.may_link)
        return self._guest


def _javascript() -> ModuleType:
    from . import javascript

    return javascript


def _driver(guest: object) -> Driver:
    if (name := str(guest).strip().lower()) == "default":
        return cpython.DRIVER
    if name == "science":
        from . import science

        return science.DRIVER
    raise UsageError(f"guest is 'default' or 'science', not {guest!r}. For JavaScript, pass language='js' to a run")


def _may_link(driver: Driver, packages: Packages) -> bool:
    if not (packages.compiled or packages.compressors):
        return False
    if driver is not cpython.DRIVER:
        # The scientific guest has bz2 and lzma of its own.
        if "compression.zstd" in packages.compressors or any(item.must_link for item in packages.compiled):
            raise UsageError("The scientific guest links no compiled packages. Use the default guest for those")
        return False
    if "lzma" in packages.compressors:
        cause = "since no source of liblzma is known on the package index"
        raise UsageError(
            f'lzma cannot be linked, {cause}. Use guest="science", which has it, or bz2 or compression.zstd'
        )
    from .native import is_installed

    return is_installed(required=packages.must_link)


@lru_cache(maxsize=8)
def _extended(driver: Driver, packages: Packages | None, preload: tuple[str, ...], may_link: bool) -> Guest:
    if packages is None:
        guest = driver.load()
    elif may_link:
        from .native.linked import link

        linked = link(packages)
        guest = _with_packages(linked.guest, f"{packages.key} {linked.key}", linked.files)
    else:
        guest = _with_packages(driver.load(), packages.key, packages.read)
    return _with_preload(guest, preload) if preload else guest


def _with_packages(guest: Guest, key: str, read: Callable[[], dict[str, bytes]]) -> Guest:
    def make_archive() -> bytes:
        from .image_builder import building

        files = read()
        layers = guest.layers | {"/packages": Bundle(files)}
        with progress("compiling packages, once"), building(guest.program, guest.image, layers) as builder:
            builder.do(Job("compile_packages"), "The packages could not be compiled")
            files |= builder.system.file_changes()[0]
        return zipped(files)

    return guest.with_layer("/packages", cache.fetch("packages", f"{guest.part_ids} {key}", make_archive))


def _with_preload(guest: Guest, modules: tuple[str, ...]) -> Guest:
    def make_image() -> bytes:
        from .image_builder import building

        with progress("preloading modules, once"), building(guest.program, guest.image, guest.layers) as builder:
            for name in modules:
                builder.do(Job("preload", inputs=json.dumps(name).encode()), f"{name} could not be preloaded")
            builder.do(Job("seal"), "The preloaded modules broke the interpreter")
            return builder.image()

    return guest.with_image(cache.fetch("image", f"{guest.part_ids} {modules}", make_image))
