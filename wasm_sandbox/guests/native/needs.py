"""Tells a package that needs its compiled code from one that only gains speed by it, by importing it without."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from pydantic import BaseModel

from ..guest import Guest
from ..packages import Compiled, without_binary_suffix
from .workbench import ScriptFailed, workbench

_TESTS = {"test", "tests", "testing", "conftest"}
_MOST_IMPORTERS = 20


class Trial(BaseModel):
    module: str
    failure: str | None
    # The extension modules that it tried to import.
    reached: list[str]


def dotted(path: str) -> str:
    return path.removesuffix("/__init__").replace("/", ".")


def _is_module(path: str) -> bool:
    return all(map(str.isidentifier, path.split("/"))) and _TESTS.isdisjoint(path.split("/"))


def extension_paths(package: Compiled) -> list[str]:
    paths = (without_binary_suffix(member.name) for member in package.members)
    return sorted({path for path in paths if path and _is_module(path)})


def _python_paths(names: Iterable[str]) -> list[str]:
    return sorted(filter(_is_module, (name.removesuffix(".py") for name in names if name.endswith(".py"))))


def top_packages(names: Iterable[str]) -> list[str]:
    """Of these files, the paths of the outermost packages, and of the modules that lie in none."""
    paths = _python_paths(names)
    folders = {path.removesuffix("/__init__") for path in paths if path.endswith("/__init__")}
    candidates = folders | {path for path in paths if "/" not in path}
    return sorted(path for path in candidates if not any(path.startswith(f"{folder}/") for folder in folders))


def packages_around_extensions(package: Compiled) -> list[str]:
    """What code would import first: the packages that hold its extensions, or else all its public ones."""
    tops, extensions = top_packages(member.name for member in package.members), extension_paths(package)
    holding = [top for top in tops if any(path.startswith(f"{top}/") for path in extensions)]
    return [dotted(top) for top in holding or tops if holding or not top.startswith("_")]


def try_imports(guest: Guest, files: Mapping[str, bytes], modules: list[str], extensions: list[str]) -> list[Trial]:
    with workbench(guest, {"/packages": files}) as bench:
        try:
            return bench.run("try_imports", list[Trial], modules=modules, extensions=extensions)
        except ScriptFailed as error:
            return [Trial(module=", ".join(modules), failure=str(error), reached=[])]


def needs_its_extensions(package: Compiled, guest: Guest, files: Mapping[str, bytes]) -> bool:
    python = _python_paths(member.name for member in package.members)
    # mypyc keeps the code of modules that also come as Python in one more file.
    paths = [path for path in extension_paths(package) if path not in python and not path.endswith("__mypyc")]
    if not paths:
        return False
    extensions = list(map(dotted, paths))
    trials = try_imports(guest, files, packages_around_extensions(package), extensions)
    if any(trial.failure for trial in trials):
        return True
    if any(trial.reached for trial in trials):
        return False
    # Importing the package told nothing, so try those of its modules that name an extension.
    naming = re.compile(rf"\b(?:{'|'.join(path.rpartition('/')[2] for path in paths)})\b".encode())
    importers = [dotted(path) for path in python if naming.search(files[f"{path}.py"]) and "__main__" not in path]
    trials = try_imports(guest, files, importers[:_MOST_IMPORTERS], extensions)
    if any(trial.reached and not trial.failure for trial in trials):
        return False
    # If none of them uses an extension, it is there for the user's code to import.
    is_public = any(not path.rpartition("/")[2].startswith("_") for path in paths)
    return is_public or not trials or any(trial.failure for trial in trials)
