"""Learns from the source tree in /work how its extension modules are compiled, by running its setup.py if need be."""

from __future__ import annotations

import os
import runpy
import sys
import tomllib
from contextlib import suppress
from typing import Any

from .stand_ins import BuildExt, Extension, Finder, SetUp

_MOST_BUILD_REQUIREMENTS = 8


def main() -> list[dict[str, Any]]:
    options = _options_of_setup() if os.path.exists("setup.py") else {}
    extensions = [*(options.get("ext_modules") or ()), *_declared()]
    command = BuildExt(extensions)
    if own_class := (options.get("cmdclass") or {}).get("build_ext"):
        # If the package's own command cannot work here, its extensions may still compile as they are listed.
        with suppress(Exception, SystemExit):
            BuildExt.__init__(own := object.__new__(own_class), extensions)
            command = own
            own.initialize_options()
            own.finalize_options()
            own.run()
    return [_described(item, command, dict(options.get("libraries") or ())) for item in extensions]


def _options_of_setup() -> dict[str, Any]:
    sys.meta_path.insert(0, finder := Finder())
    for _ in range(_MOST_BUILD_REQUIREMENTS):
        os.chdir("/work")
        sys.argv[:] = ["setup.py", "build_ext"]
        try:
            runpy.run_path("setup.py", run_name="__main__")
        except SetUp as call:
            return call.options
        except ModuleNotFoundError as error:
            # Such as a tool that works out the version.
            if not error.name or error.name.partition(".")[0] in finder.packages:
                raise
            finder.packages.add(error.name.partition(".")[0])
        else:
            break
    return {}


def _declared() -> list[Extension]:
    if not os.path.exists("/work/pyproject.toml"):
        return []
    with open("/work/pyproject.toml", encoding="utf-8-sig") as file:
        tables = tomllib.loads(file.read()).get("tool", {}).get("setuptools", {}).get("ext-modules", [])
    return [Extension(**{key.replace("-", "_"): value for key, value in table.items()}) for table in tables]


def _described(extension: Any, command: Any, libraries: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """`libraries` are the package's own C libraries, which setuptools would link into each extension."""
    sources = list(extension.sources)
    folders = [*extension.include_dirs, *command.include_dirs, *command.compiler.include_dirs]
    macros = [*extension.define_macros, *command.compiler.macros]
    for library in libraries.values():
        sources += library.get("sources") or ()
        folders += library.get("include_dirs") or ()
        macros += library.get("macros") or ()
    flags = [f"-D{name}" if value in ([], [None]) else f"-D{name}={value[0]}" for name, *value in macros]
    flags += [f"-U{name}" for name in extension.undef_macros]
    return {
        "name": extension.name,
        "sources": _paths(sources),
        "include_folders": _paths(folders),
        "flags": [*flags, *(flag for flag in extension.extra_compile_args if isinstance(flag, str))],
        "libraries": [name for name in extension.libraries if isinstance(name, str) and name not in libraries],
    }


def _paths(items: list[Any]) -> list[str]:
    return [os.path.relpath(item, "/work") for item in items if item and isinstance(item, str | os.PathLike)]
