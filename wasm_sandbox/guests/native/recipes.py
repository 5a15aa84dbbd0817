"""Works out from a source archive how to compile each extension module, and keeps of that only what is safe."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator, Mapping

from pydantic import BaseModel

from ..guest import Guest
from .refusal import Unlinkable
from .workbench import ScriptFailed, workbench

_LANGUAGES = {
    **dict.fromkeys((".cpp", ".cc", ".cxx", ".c++", ".C"), "C++"),
    **dict.fromkeys((".f", ".f77", ".f90", ".f95", ".F", ".F90"), "Fortran"),
    ".rs": "Rust",
}
# Assembly is for other processors. Packages that have some also have C that does the same.
_SKIPPED = (".s", ".S", ".asm", ".h")
# Any other flag is dropped. A compiler has many that load code, or that read or write files.
_SAFE_FLAG = re.compile(
    r"-[DU][A-Za-z_]\w*(=[^\0\r\n]*)?|-std=(c|gnu)(89|90|99|11|17|18|2x|23)|-f(un)?signed-char|-fno-strict-aliasing",
    re.ASCII,
)
# With these, a library would start threads that it can do without.
_THREAD_FLAGS = ("-DZSTD_MULTITHREAD",)
_MOST_SOURCES, _MOST_OPTIONS = 2000, 400


class Recipe(BaseModel):
    """Paths are relative to the source tree."""

    name: str
    sources: list[str]
    include_folders: list[str] = []
    flags: list[str] = []
    # Those of the system that it would link with.
    libraries: list[str] = []


def read_source(guest: Guest, archive: bytes, modules: list[str]) -> tuple[dict[str, bytes], dict[str, Recipe]]:
    """The source tree, and a recipe for each of these modules that has one, by the module's path."""
    with workbench(guest, {"/given": {"archive": archive}}) as bench:
        try:
            bench.unpack(has_top_folder=True)
        except ScriptFailed as error:
            raise Unlinkable(f"its source archive cannot be unpacked ({error})") from None
        try:
            listed, failure = bench.run("read_setup", list[Recipe]), ""
        except ScriptFailed as error:
            listed, failure = [], f" Its setup.py failed in the sandbox ({error})"
        files = bench.files()
    recipes = {}
    for path in modules:
        if recipe := _listed_for(path, listed) or (None if listed else _guessed(path, files)):
            recipes[path] = _checked(recipe, files)
    if not recipes:
        kinds = sorted({_LANGUAGES.get(posixpath.splitext(name)[1], "") for name in files} - {""})
        reason = f"it is written in {' and '.join(kinds)}, and only C is compiled" if kinds else _no_c(files)
        raise Unlinkable(f"{reason}.{failure}".removesuffix("."))
    return files, recipes


def _no_c(files: Mapping[str, bytes]) -> str:
    if any(name.endswith(".pyx") for name in files):
        return "it is written in Cython, and its source archive lacks the C that Cython makes"
    return "its source archive has no C for its extension modules"


def _listed_for(path: str, listed: list[Recipe]) -> Recipe | None:
    """A listed name may lack the package that it is installed into, or begin with a folder such as src."""
    name = path.replace("/", ".")
    exact = (recipe for recipe in listed if recipe.name.replace("/", ".") == name)
    near = (recipe for recipe in listed if name.endswith(f".{recipe.name}") or recipe.name.endswith(f".{name}"))
    return next(exact, None) or next(near, None)


def _guessed(path: str, files: Mapping[str, bytes]) -> Recipe | None:
    """For other build systems: the file that defines the module, and the plain C files beside it."""
    last = path.rpartition("/")[2]
    sources = {name: content for name, content in files.items() if name.endswith(".c")}
    defines = re.compile(rf"\bPyInit_{last}\s*\(".encode())
    if (main := min((name for name in sources if defines.search(sources[name])), key=len, default=None)) is None:
        return None
    folder = posixpath.dirname(main)
    included = {found for text in sources.values() for found in re.findall(rb'include\s*"[^"\n]*?([^"/\n]+\.c)"', text)}
    others = [
        name
        for name, content in sorted(sources.items())
        if posixpath.dirname(name) == folder
        and posixpath.basename(name).encode() not in included
        and not re.search(rb"\bPyInit_|\bmain\s*\(", content)
    ]
    folders = sorted({posixpath.dirname(name) for name in files if name.endswith(".h")})
    return Recipe(name=path, sources=[main, *others], include_folders=folders[: _MOST_OPTIONS // 2])


def _checked(recipe: Recipe, files: Mapping[str, bytes]) -> Recipe:
    flags = list(_joined(recipe.flags))
    folders = [*recipe.include_folders, *(flag[2:].removeprefix("/work/") for flag in flags if flag.startswith("-I"))]
    if len(recipe.sources) > _MOST_SOURCES or len(flags) + len(folders) > _MOST_OPTIONS:
        raise Unlinkable(f"it lists more than {_MOST_SOURCES:,} sources or {_MOST_OPTIONS} options for one module")
    if sum(map(len, flags + folders)) > 1 << 15:
        raise Unlinkable("its compiler options are too long")
    return Recipe(
        name=recipe.name,
        sources=[_c_file(name, files) for name in dict.fromkeys(recipe.sources) if not name.endswith(_SKIPPED)],
        include_folders=[folder for folder in folders if folder.isprintable()],
        flags=[flag for flag in flags if _SAFE_FLAG.fullmatch(flag) and not flag.startswith(_THREAD_FLAGS)],
        libraries=[name[:40] for name in recipe.libraries[:8]],
    )


def _joined(flags: list[str]) -> Iterator[str]:
    """Makes ["-D", "X"] into "-DX"."""
    for flag in (rest := iter(flags)):
        yield flag + next(rest, "") if flag in ("-D", "-U", "-I") else flag


def _c_file(name: str, files: Mapping[str, bytes]) -> str:
    stem, suffix = posixpath.splitext(posixpath.normpath(name))
    if suffix in (".pyx", ".py"):
        suffix = next((made for made in (".c", ".cpp") if stem + made in files), suffix)
    if suffix in _LANGUAGES:
        raise Unlinkable(f"it is written in {_LANGUAGES[suffix]}, and only C is compiled")
    if suffix in (".pyx", ".py") or (f"{stem}.c" not in files and f"{stem}.pyx" in files):
        raise Unlinkable(_no_c({".pyx": b""}))
    if suffix != ".c" or f"{stem}.c" not in files or '"' in stem or not stem.isprintable():
        raise Unlinkable(f"it lists {name[:200]!r} as a source, which is no C file in its source archive")
    return f"{stem}.c"
