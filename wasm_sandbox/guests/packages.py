"""Finds the files behind `packages=[...]`, without importing any of them."""

from __future__ import annotations

import hashlib
import os
import re
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from email.parser import HeaderParser
from functools import cache, lru_cache
from importlib import metadata
from pathlib import Path, PurePosixPath

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from ..errors import SetupError, UsageError
from ..limits import MIB, size_text

MAX_BYTES = 512 * MIB
MAX_FILES = 60_000
# `packages` takes these too, by their canonical names. They are parts of the standard library that need linking.
COMPRESSORS = {"bz2": "bz2", "lzma": "lzma", "compression-zstd": "compression.zstd"}
# Asked for as an extra of any package, it links extensions that the package could do without.
LINK_EXTRA = "native"
_NATIVE = re.compile(r"(?:\.[^./]+)?\.(?:so|pyd|dylib|dll)(?:\.[\d.]+)?$")
_ABOUT_THE_INSTALL = re.compile(r"[^/]+\.dist-info/(INSTALLER|REQUESTED|WHEEL|direct_url\.json|uv_\w+\.json)")
_RECORD = re.compile(r"[^/]+\.dist-info/RECORD")
_GUEST = {
    "python_version": "3.14",
    "python_full_version": "3.14.0",
    "implementation_name": "cpython",
    "platform_python_implementation": "CPython",
    "os_name": "posix",
    "sys_platform": "wasi",
    "platform_system": "wasi",
    "platform_machine": "wasm32",
}


@dataclass(frozen=True)
class Member:
    """A file on the host, or in a wheel there, and its name in the guest."""

    name: str
    path: Path
    size: int
    modified_ns: int
    in_wheel: str | None = None


@dataclass
class Compiled:
    """A distribution that holds compiled code."""

    name: str
    version: str
    members: list[Member]
    # The wheel that the caller gave, if it is not an installed distribution.
    wheel: Path | None
    # Its direct_url.json, if it was installed from elsewhere than an index.
    direct_url: str | None
    # Whether the caller listed it, rather than a package that needs it.
    is_listed: bool = False
    must_link: bool = False

    @property
    def binaries(self) -> list[Member]:
        return [member for member in self.members if _NATIVE.search(member.name)]


def without_binary_suffix(name: str) -> str | None:
    """None unless it is the name of a compiled file."""
    return name[: found.start()] if (found := _NATIVE.search(name)) else None


@dataclass(frozen=True)
class Packages:
    key: str
    names: tuple[str, ...] = field(compare=False)
    members: tuple[Member, ...] = field(compare=False)
    compiled: tuple[Compiled, ...] = field(compare=False)
    compressors: tuple[str, ...] = field(compare=False)
    # The files of what the caller listed, without those of its dependencies.
    listed_files: tuple[str, ...] = field(compare=False)

    @property
    def must_link(self) -> bool:
        return bool(self.compressors) or any(item.must_link for item in self.compiled)

    def read(self) -> dict[str, bytes]:
        """A native extension is replaced by an empty marker, from which the guest explains a failed import."""
        try:
            return self._read()
        except (OSError, zipfile.BadZipFile) as error:
            raise SetupError(f"Cannot read a package: {error}") from error

    def _read(self) -> dict[str, bytes]:
        files: dict[str, bytes] = {}
        with ExitStack() as stack:
            open_wheel = cache(lambda path: stack.enter_context(zipfile.ZipFile(path)))
            for member in self.members:
                if _NATIVE.search(member.name):
                    files[_NATIVE.sub(".native", member.name)] = b""
                elif member.name not in files:
                    files[member.name] = (
                        open_wheel(member.path).read(member.in_wheel) if member.in_wheel else member.path.read_bytes()
                    )
        return _without_traces_of_the_install(files)


def _without_traces_of_the_install(files: dict[str, bytes]) -> dict[str, bytes]:
    """So that one release gives the same files, whichever tool installed it, where, and for which Python."""
    kept = {name: content for name, content in files.items() if not _ABOUT_THE_INSTALL.fullmatch(name)}
    for name in filter(_RECORD.fullmatch, kept):
        # It also lists the host's bytecode, and the hashes of scripts that hold the host's paths.
        rows = kept[name].decode(errors="replace").splitlines()
        kept[name] = "".join(f"{row}\n" for row in sorted(rows) if row.rsplit(",", 2)[0].strip('"') in kept).encode()
    return kept


def resolve(packages: Iterable[str | os.PathLike[str]]) -> Packages:
    items = tuple(packages)
    if all(isinstance(item, str) and not _is_path(item) for item in items):
        return _resolve_installed(tuple(map(str, items)))
    return _resolve(items)


def _is_path(item: object) -> bool:
    if not isinstance(item, str | os.PathLike):
        raise UsageError(f"A package is a name, a wheel or a folder, not {item!r}")
    return not isinstance(item, str) or "/" in item or os.sep in item or item.lower().endswith((".whl", ".py", "."))


def _resolve(items: tuple[str | os.PathLike[str], ...]) -> Packages:
    finder = _Finder()
    try:
        for path in dict.fromkeys(Path(item).expanduser().resolve() for item in items if _is_path(item)):
            finder.add_path(path)
        finder.add_requirements([(item, "") for item in items if isinstance(item, str) and not _is_path(item)])
    except (OSError, zipfile.BadZipFile, InvalidRequirement, InvalidVersion) as error:
        raise UsageError(f"Cannot read a package: {error}") from error
    return finder.packages()


_resolve_installed = lru_cache(maxsize=16)(_resolve)


class _Finder:
    def __init__(self) -> None:
        self.names: list[str] = []
        self.members: list[Member] = []
        self._bytes = 0
        self._requirements: dict[str, list[str]] = {}
        self._versions: dict[str, str] = {}
        self._wheels: dict[str, Path] = {}
        self._members_of: dict[str, list[Member]] = {}
        self._compiled: dict[str, Compiled] = {}
        self._compressors: set[str] = set()
        self._listed: set[str] = set()

    def packages(self) -> Packages:
        compiled = tuple(item for _, item in sorted(self._compiled.items()))
        compressors, listed = tuple(sorted(self._compressors)), sorted(self._listed)
        state = self.members, compressors, listed, [item.must_link for item in compiled]
        key = hashlib.sha256(repr(state).encode(errors="replace")).hexdigest()
        listed_files = tuple(member.name for name in listed for member in self._members_of[name])
        return Packages(key, (*self.names, *compressors), tuple(self.members), compiled, compressors, listed_files)

    def _add(self, members: Iterable[Member]) -> None:
        for member in members:
            parts = PurePosixPath(member.name).parts
            # Scripts are installed outside the library, and the host's bytecode does not fit the guest.
            if parts[0] in ("/", "..") or ".." in parts or "__pycache__" in parts or not member.name.isprintable():
                continue
            self.members.append(member)
            self._bytes += 0 if _NATIVE.search(member.name) else member.size
            if self._bytes > MAX_BYTES or len(self.members) > MAX_FILES:
                raise UsageError(f"The packages hold more than {size_text(MAX_BYTES)} or {MAX_FILES:,} files")

    def add_path(self, path: Path) -> None:
        if path.suffix.lower() == ".whl":
            self._add_wheel(path)
        elif not path.is_dir():
            self._add([_on_disk(path.name, path)])
            self.names.append(path.stem)
            if path.suffix != ".py":
                raise UsageError(f"{path} is not a wheel, a folder or a .py file")
        else:
            start, base = len(self.members), path.parent if (path / "__init__.py").is_file() else path
            self._add(_on_disk(file.relative_to(base).as_posix(), file) for file in _files_under(path))
            modules = (member.name.partition("/")[0] for member in self.members[start:] if member.name.endswith(".py"))
            self.names += dict.fromkeys(name.removesuffix(".py") for name in modules)

    def _add_wheel(self, path: Path) -> None:
        with zipfile.ZipFile(path) as wheel:
            start, modified_ns = len(self.members), path.stat().st_mtime_ns
            self._add(
                Member(
                    re.sub(r"^[^/]+\.data/(pure|plat)lib/", "", entry.filename),
                    path,
                    entry.file_size,
                    modified_ns,
                    entry.filename,
                )
                for entry in wheel.infolist()
                if not entry.is_dir()
            )
            folders = [item for item in zipfile.Path(wheel).iterdir() if item.name.endswith(".dist-info")]
            if len(folders) != 1:
                raise UsageError(f"{path} is not a wheel: it has no single .dist-info folder")
            distribution = metadata.PathDistribution(folders[0])
            if not _has_metadata(distribution):
                raise UsageError(f"{path} is not a wheel: it has no METADATA with a name and a valid version")
            if (first := self._wheels.setdefault(canonicalize_name(distribution.name), path)) != path:
                raise UsageError(f"Two wheels hold {distribution.name}: {first} and {path}. Give only one")
            self._note(distribution, self.members[start:])

    def _note(self, distribution: metadata.Distribution, members: list[Member]) -> None:
        name = canonicalize_name(distribution.name)
        self.names.append(distribution.name)
        self._requirements[name] = distribution.requires or []
        self._versions[name] = distribution.version
        self._members_of[name] = members
        direct_url = distribution.read_text("direct_url.json")
        compiled = Compiled(distribution.name, distribution.version, members, self._wheels.get(name), direct_url)
        if compiled.binaries:
            self._compiled[name] = compiled

    def _note_request(self, name: str, requirement: Requirement) -> None:
        self._listed.add(name)
        if compiled := self._compiled.get(name):
            compiled.is_listed = True
            compiled.must_link |= any(canonicalize_name(extra) == LINK_EXTRA for extra in requirement.extras)

    def add_requirements(self, waiting: list[tuple[str, str]]) -> None:
        """Each is a requirement, and the name of the package that has it."""
        waiting += [(name, "") for name in self._requirements]
        followed: set[tuple[str, str]] = set()
        for text, needed_by in waiting:
            requirement = Requirement(text)
            name = canonicalize_name(requirement.name)
            if name in COMPRESSORS and not needed_by and name not in self._wheels:
                self._compressors.add(COMPRESSORS[name])
                continue
            described = f"{requirement.name}{requirement.specifier}" + (
                f", which {needed_by} needs," if needed_by else ""
            )
            if name not in self._requirements:
                self._add_installed(requirement, described)
            if not requirement.specifier.contains(self._versions[name], prereleases=True):
                how = "given" if name in self._wheels else "installed"
                raise UsageError(f"The package {described} is {how} in version {self._versions[name]}")
            if not needed_by:
                self._note_request(name, requirement)
            for extra in sorted({"", *requirement.extras}):
                if (name, extra) not in followed:
                    followed.add((name, extra))
                    waiting += [(item, requirement.name) for item in self._requirements[name] if _applies(item, extra)]

    def _add_installed(self, requirement: Requirement, described: str) -> None:
        try:
            distribution = metadata.distribution(requirement.name)
        except metadata.PackageNotFoundError:
            advice = "Give the name that pip installs it by, or a path such as ./folder"
            raise UsageError(f"The package {described} is not installed on the host. {advice}") from None
        files = distribution.files
        if not files or re.search(r'"editable":\s*true', distribution.read_text("direct_url.json") or ""):
            raise UsageError(f"The package {described} is editable, or lists no files. Give its folder instead")
        start = len(self.members)
        located = ((file.as_posix(), Path(str(file.locate()))) for file in files)
        self._add(_on_disk(name, path) for name, path in located if path.is_file())
        self._note(distribution, self.members[start:])


def _has_metadata(distribution: metadata.Distribution) -> bool:
    try:
        fields = HeaderParser().parsestr(distribution.read_text("METADATA") or "")
        Version(fields.get("Version", ""))
    except (InvalidVersion, UnicodeError):
        return False
    return bool(fields.get("Name"))


def _applies(text: str, extra: str) -> bool:
    marker = Requirement(text).marker
    return marker is None or marker.evaluate(_GUEST | {"extra": extra})


def _on_disk(name: str, path: Path) -> Member:
    status = path.stat()
    return Member(name, path, status.st_size, status.st_mtime_ns)


def _files_under(folder: Path) -> Iterator[Path]:
    """Hidden files, such as .env and .git, and links stay on the host."""
    for path in sorted(folder.iterdir()):
        if not path.name.startswith(".") and not path.is_symlink():
            yield from _files_under(path) if path.is_dir() else [path] if path.is_file() else []
