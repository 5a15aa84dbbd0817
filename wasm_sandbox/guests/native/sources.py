"""One package's compiled code, in WebAssembly: from a wheel that has it so, or else from its C source."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from packaging.tags import Tag
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from python_wasm import BuildError, emscripten
from python_wasm.native import SUFFIX

from ...errors import SetupError
from ..guest import Guest
from ..packages import Compiled, without_binary_suffix
from . import index
from .build import Build
from .compiler import compiling
from .needs import extension_paths
from .recipes import read_source
from .refusal import Unlinkable, require_plain_c
from .workbench import ScriptFailed, workbench

# Such a path is safe on the host too, where the linker needs the library as a file.
_LIBRARY_PATH = re.compile(r"(\w[\w.+-]{0,99}/){0,12}\w[\w.+-]{0,150}", re.ASCII)


def build(package: Compiled, guest: Guest) -> Build:
    """Raises Unlinkable if the package is at fault, and SetupError if the machine or the index is."""
    if package.wheel is not None:
        return _from_given_wheel(package.wheel, guest)
    if package.direct_url is not None:
        require_plain_c(package)
        return _from_source(package, _local_source(package.direct_url), guest)
    release = index.find_release(package.name, package.version)
    wheel_failure = ""
    for is_wanted in (_is_for_wasi, emscripten.is_linkable):
        if file := next((file for tags, file in release.wheels if any(map(is_wanted, tags))), None):
            try:
                return _from_wheel(index.download(file), guest, is_for_wasi=is_wanted is _is_for_wasi)
            except Unlinkable as error:
                wheel_failure = f" ({error})"
    try:
        require_plain_c(package)
        if release.source is None:
            raise Unlinkable("it publishes no source archive, and no WebAssembly wheel that can be linked")
        return _from_source(package, index.download(release.source), guest)
    except Unlinkable as error:
        raise Unlinkable(f"{error}{wheel_failure}") from None


def _is_for_wasi(tag: Tag) -> bool:
    return "wasi" in tag.platform.split("_") and tag.abi in ("cp314", "abi3")


def _from_given_wheel(path: Path, guest: Guest) -> Build:
    """Its name is never looked up on an index, where it could belong to a stranger."""
    try:
        tags = parse_wheel_filename(path.name)[3]
    except InvalidWheelFilename:
        tags = frozenset()
    is_for_wasi = any(map(_is_for_wasi, tags))
    if not is_for_wasi and not any(map(emscripten.is_linkable, tags)):
        raise Unlinkable("the wheel that was given is not one for Python 3.14 on WebAssembly")
    try:
        return _from_wheel(path.read_bytes(), guest, is_for_wasi=is_for_wasi)
    except OSError as error:
        raise SetupError(f"Cannot read a package: {error}") from error


def _local_source(direct_url: str) -> bytes:
    """The source archive on this machine that a package was installed from."""
    advice = "it was installed from a folder, a wheel or a URL. Install it from an index or a local source archive"
    try:
        origin = json.loads(direct_url)
        url, hashes = urlsplit(origin["url"]), dict(origin["archive_info"].get("hashes", {}))
        if url.scheme != "file" or url.netloc or not url.path.endswith((".tar.gz", ".zip")):
            raise Unlinkable(advice)
        content = Path(url2pathname(url.path)).read_bytes()
    except (ValueError, KeyError, TypeError, AttributeError):
        raise Unlinkable(advice) from None
    except OSError as error:
        raise SetupError(f"Cannot read the source archive that a package was installed from: {error}") from error
    if "sha256" in hashes and hashes["sha256"] != hashlib.sha256(content).hexdigest():
        raise SetupError(f"{url2pathname(url.path)} has changed since it was installed. Install it again")
    return content


def _from_wheel(archive: bytes, guest: Guest, *, is_for_wasi: bool) -> Build:
    with workbench(guest, {"/given": {"archive": archive}}) as bench:
        try:
            bench.unpack(has_top_folder=False)
        except ScriptFailed as error:
            raise Unlinkable(f"its wheel cannot be unpacked: {error}") from None
        files = {re.sub(r"^[^/]+\.data/(pure|plat)lib/", "", name): data for name, data in bench.files().items()}
    stems = {name: stem for name in files if (stem := without_binary_suffix(name))}
    _require_safe_paths(stems)
    python = {name: data for name, data in files.items() if name not in stems and ".dist-info/" not in name}
    if is_for_wasi:
        return Build(wasi={stem + SUFFIX: files[name] for name, stem in stems.items()}, files=python)
    libraries = {name: files[name] for name in stems}
    try:
        # All of a guest's are adapted together, later. This tells in time whether to turn to the source instead.
        emscripten.adapt(libraries)
    except emscripten.Unsupported as error:
        raise Unlinkable(str(error)) from None
    except BuildError as error:
        raise SetupError(str(error)) from error
    return Build(emscripten=libraries, files=python)


def _from_source(package: Compiled, archive: bytes, guest: Guest) -> Build:
    files, recipes = read_source(guest, archive, extension_paths(package))
    _require_safe_paths(recipes)
    with compiling(files) as compiler:
        return Build(wasi={path + SUFFIX: compiler.library(path, recipe) for path, recipe in recipes.items()})


def _require_safe_paths(libraries: Mapping[str, object]) -> None:
    for path in libraries:
        if not _LIBRARY_PATH.fullmatch(path):
            raise Unlinkable(f"it has compiled code at the odd path {path[:200]!r}")
