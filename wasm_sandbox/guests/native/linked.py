"""From a set of packages to a guest that has their compiled code in it.

1. `needs.py` picks the packages that do not work without it.
2. `sources.py` gets each one's code as WebAssembly.
3. `linker.py` links all of that into a new module.
4. The guest starts on that module, and imports the packages to show that they work.

Each step's result is an entry of the cache. Those that need the network go by a package's name and version,
not by where it is installed. A start that finds every entry imports none of the modules that make them.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from functools import cache as once
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from packaging.utils import canonicalize_name

import python_wasm
from python_wasm.locate import hash_files

from ..._util.progress import progress
from ...engine import cache
from ...errors import SetupError
from .. import cpython
from ..guest import Guest
from ..packages import Compiled, Packages, without_binary_suffix
from .build import Build
from .refusal import Unlinkable, refusal

# A linked module's entry has the size of a JSON header, that header, and the module.
_SIZE_BYTES = 4


class Linked(NamedTuple):
    guest: Guest
    # Differs whenever `files` would give something else for the same packages.
    key: str
    # Gives the content of /packages.
    files: Callable[[], dict[str, bytes]]


def link(packages: Packages) -> Linked:
    """Call it on a guest thread."""
    return _Linking(packages).finish()


@once
def _tools_hash() -> str:
    """Of all the code that has a part in what is cached here."""
    home = Path(python_wasm.__file__).parent
    folders = (Path(__file__).parent, home / "native", home / "emscripten")
    paths = {f"{number}/{path.relative_to(top)}": path for number, top in enumerate(folders) for path in top.rglob("*")}
    return hash_files({name: path.read_bytes() for name, path in paths.items() if path.suffix in (".py", ".c", ".wat")})


class _Linking:
    def __init__(self, packages: Packages) -> None:
        self._packages = packages
        self._read = once(packages.read)
        self._built = cpython.built_files()
        self._builds: dict[str, Path | cache.InMemory] = {}
        self._refused: list[tuple[Compiled, str]] = []

    def _fetch(self, kind: str, key: object, make: Callable[[], bytes]) -> Path | cache.InMemory:
        return cache.fetch(kind, f"{self._built.module_hash} {_tools_hash()} {key}", make)

    def finish(self) -> Linked:
        needed = self._needed()
        reasons = self._left_out(needed)
        self._refused = [(package, reasons[package.name]) for package in needed if package.name in reasons]
        for package in needed:
            if package.name not in reasons:
                self._builds[canonicalize_name(package.name)] = self._build(package)
        for name in self._packages.compressors:
            self._builds[name] = self._fetch("build", name, partial(_build_compressor, name))
        contents = sorted((name, cache.fingerprint(entry)) for name, entry in self._builds.items())
        guest, loaders = self._guest(contents, needed) if self._builds else (cpython.DRIVER.load(), {})
        key = f"{_tools_hash()} {contents} {reasons}"
        return Linked(guest, key, lambda: self._checked(guest, self._files(loaders), needed))

    def _needed(self) -> list[Compiled]:
        def make() -> bytes:
            from .needs import needs_its_extensions

            guest, files = cpython.DRIVER.load(), self._read()
            answers = [
                # A wheel that the caller gave is linked if it is made for that.
                item.must_link
                or ("wasm32" in item.wheel.name if item.wheel else needs_its_extensions(item, guest, files))
                for item in compiled
            ]
            return json.dumps(answers).encode()

        compiled = self._packages.compiled
        answers = json.loads(bytes(cache.mapped(self._fetch("needs", self._packages.key, make))))
        return [package for package, is_needed in zip(compiled, answers, strict=True) if is_needed]

    def _build(self, package: Compiled) -> Path | cache.InMemory:
        def make() -> bytes:
            from .sources import build

            guest = cpython.DRIVER.load()
            with progress(f"getting {package.name} {package.version} as WebAssembly, once"):
                return build(package, guest).packed()

        return self._fetch("build", _identity(package), make)

    def _left_out(self, needed: list[Compiled]) -> dict[str, str]:
        """The dependencies that cannot be linked, each with its reason.

        The answer is kept, so that a later start needs no network to learn the same. A refusal that stops the start is
        not, since the index may have the missing wheel by the next try.
        """

        def make() -> bytes:
            refused = []
            # Listed ones first, since their refusal ends it all.
            for package in sorted(needed, key=lambda item: not item.is_listed):
                try:
                    self._build(package)
                except Unlinkable as error:
                    failure = refusal(package.name, package.version, str(error))
                    if package.is_listed:
                        raise failure from None
                    refused.append((package, str(failure)))
            if refused:
                self._require_no_refused_import(refused)
            return json.dumps({package.name: reason for package, reason in refused}).encode()

        if not needed:
            return {}
        listed_releases = [name for name in self._packages.listed_files if name.endswith(".dist-info/METADATA")]
        entry = self._fetch("refusals", (listed_releases, list(map(_identity, needed))), make)
        reasons: dict[str, str] = json.loads(bytes(cache.mapped(entry)))
        return reasons

    def _require_no_refused_import(self, refused: list[tuple[Compiled, str]]) -> None:
        """A dependency that cannot be linked is left out, unless a listed package cannot even be imported then."""
        from .needs import dotted, extension_paths, top_packages, try_imports

        listed = [dotted(top) for top in top_packages(self._packages.listed_files) if not top.startswith("_")]
        reasons = {dotted(path): reason for package, reason in refused for path in extension_paths(package)}
        for trial in try_imports(cpython.DRIVER.load(), self._read(), listed, list(reasons)):
            # The last one that it tried, since it may have done without others.
            if trial.failure and trial.reached and trial.reached[-1] in trial.failure and trial.reached[-1] in reasons:
                raise SetupError(f"{trial.module} needs a package that cannot be linked. {reasons[trial.reached[-1]]}")

    def _require_no_missing_module(self, needed: list[Compiled]) -> None:
        """An import that fails before it reaches any compiled code would fail after the link too, minutes later."""
        from .needs import dotted, extension_paths, packages_around_extensions, try_imports

        extensions = [dotted(path) for package in self._packages.compiled for path in extension_paths(package)]
        if self._packages.compressors:
            extensions += ["bz2", "_bz2", "compression.zstd", "_zstd"]
        for package in (item for item in needed if item.is_listed):
            modules = packages_around_extensions(package)[:1]
            for trial in try_imports(cpython.DRIVER.load(), self._files({}), modules, extensions):
                if not trial.reached and (trial.failure or "").startswith("ModuleNotFoundError"):
                    raise refusal(package.name, package.version, f"importing {trial.module} fails ({trial.failure})")

    def _unpacked(self) -> list[Build]:
        return [Build.unpacked(cache.mapped(entry)) for _, entry in sorted(self._builds.items())]

    def _guest(self, contents: object, needed: list[Compiled]) -> tuple[Guest, dict[str, bytes]]:
        def make() -> bytes:
            from .linker import link_builds

            self._require_no_missing_module(needed)
            with progress(f"linking {', '.join(sorted(self._builds))} into the guest, once"):
                packed, module_hash, loaders = link_builds(self._unpacked())
            header = {"hash": module_hash, "loaders": {name: text.decode() for name, text in loaders.items()}}
            encoded = json.dumps(header).encode()
            return len(encoded).to_bytes(_SIZE_BYTES) + encoded + packed

        content = cache.mapped(self._fetch("linked", contents, make))
        start = _SIZE_BYTES + int.from_bytes(content[:_SIZE_BYTES])
        header = json.loads(bytes(content[_SIZE_BYTES:start]))
        loaders = {name: text.encode() for name, text in header["loaders"].items()}
        early = self._compressor_files(loaders)
        guest = cpython.with_module(self._built, header["hash"], content[start:].tobytes, early)
        return guest, {name: text for name, text in loaders.items() if name not in early}

    def _compressor_files(self, loaders: dict[str, bytes]) -> dict[str, bytes]:
        """shutil and zipfile look for these as the guest starts, and never again."""
        files: dict[str, bytes] = {}
        for build in (Build.unpacked(cache.mapped(self._builds[name])) for name in self._packages.compressors):
            names = (f"{without_binary_suffix(library)}.py" for library in build.wasi)
            files |= build.files | {name: loaders[name] for name in names}
        return files

    def _files(self, loaders: dict[str, bytes]) -> dict[str, bytes]:
        files = dict(self._read())
        for name, entry in sorted(self._builds.items()):
            if name not in self._packages.compressors:
                files |= Build.unpacked(cache.mapped(entry)).files
        for package, reason in self._refused:
            files |= {f"{without_binary_suffix(member.name)}.native": reason.encode() for member in package.binaries}
        for name in loaders:
            files.pop(name.removesuffix(".py") + ".native", None)
        return files | loaders

    def _checked(self, guest: Guest, files: dict[str, bytes], needed: list[Compiled]) -> dict[str, bytes]:
        from .needs import dotted, extension_paths, packages_around_extensions, try_imports

        for package in (item for item in needed if item.is_listed):
            linked = [dotted(path) for path in extension_paths(package) if f"{path}.native" not in files]
            for trial in try_imports(guest, files, packages_around_extensions(package) + linked, []):
                if trial.failure:
                    reason = f"it was linked, but importing {trial.module} fails ({trial.failure})"
                    raise refusal(package.name, package.version, reason)
        return files


def _identity(package: Compiled) -> str:
    """A release from an index is the same wherever it is installed. Any other goes by what it came from."""
    if package.wheel is not None:
        try:
            return sha256(package.wheel.read_bytes()).hexdigest() + package.wheel.name
        except OSError as error:
            raise SetupError(f"Cannot read a package: {error}") from error
    modules = sorted(str(without_binary_suffix(member.name)) for member in package.binaries)
    return f"{canonicalize_name(package.name)} {package.version} {package.direct_url} {modules}"


def _build_compressor(name: str) -> bytes:
    from .compressors import build_compressor

    guest = cpython.DRIVER.load()
    with progress(f"compiling {name}, once"):
        return build_compressor(name, guest).packed()
