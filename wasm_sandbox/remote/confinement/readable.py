"""What every confined worker may read, beside the cache and its mounts."""

from __future__ import annotations

import os
import re
import sys
import sysconfig
import zipfile
import zoneinfo
from collections.abc import Iterator
from contextlib import suppress
from zipimport import zipimporter

from python_wasm import javascript

# The processor's features and number, which pages a guest wrote, and the worker's own size.
_FOR_THE_ENGINE = (
    "/proc/cpuinfo",
    "/sys/devices/system/cpu/online",
    "/sys/fs/cgroup/cpu.max",
    "/proc/self/pagemap",
    "/proc/self/statm",
)
_SHARED_LIBRARY = re.compile(rb" (/.*)/[^/\n]+\.so[.\d]*$", re.MULTILINE)


def system_paths() -> list[str]:
    # Exact values may name a time zone.
    paths = [*_FOR_THE_ENGINE, *zoneinfo.TZPATH, "/etc/localtime", *_python_library(), *_shared_libraries()]
    if module := javascript.installed_module():
        paths.append(str(module))
    return list(dict.fromkeys(paths))


def _python_library() -> Iterator[str]:
    """For imports that come late. Not all of `sys.path`, which also has the application's own folder."""
    yield sysconfig.get_path("stdlib")
    if extensions := sysconfig.get_config_var("DESTSHARED"):
        yield extensions
    for entry in sys.path:
        if os.path.basename(entry) == "lib-dynload" or _is_archive_of_packages(entry):
            yield entry
        else:
            yield from _if_packages_are_installed_in(entry)
    # These may be anywhere: in a checkout, in an archive, or behind a link for each file.
    for name, module in sys.modules.copy().items():
        if "." in name or not hasattr(module, "__path__"):
            continue
        if isinstance(loader := getattr(module, "__loader__", None), zipimporter):
            yield loader.archive
        elif file := getattr(module, "__file__", None):
            yield os.path.dirname(file)
            yield os.path.dirname(os.path.realpath(file))


def _is_archive_of_packages(path: str) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return any(".dist-info/" in name for name in archive.namelist())
    except (OSError, zipfile.BadZipFile):
        return False


def _if_packages_are_installed_in(folder: str) -> Iterator[str]:
    with suppress(OSError), os.scandir(folder) as listing:
        entries = list(listing)
        if any(entry.name.endswith(".dist-info") for entry in entries):
            yield folder
            yield from (entry.path for entry in entries if entry.is_symlink())


def _shared_libraries() -> Iterator[str]:
    """An extension module that is imported late may need one more from the same folders."""
    yield "/etc/ld.so.cache"
    with open("/proc/self/maps", "rb") as maps:
        yield from map(os.fsdecode, _SHARED_LIBRARY.findall(maps.read()))
