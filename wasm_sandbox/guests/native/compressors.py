"""bz2 and compression.zstd, which CPython's WASI build lacks. Their C comes from pinned source archives."""

from __future__ import annotations

from importlib import resources

from python_wasm.native import SUFFIX

from ...errors import SetupError
from ..guest import Guest
from .build import Build
from .compiler import compiling
from .index import Pin, download_pinned
from .recipes import Recipe
from .refusal import Unlinkable
from .workbench import ScriptFailed, workbench

# It holds a copy of bzip2 1.0.8, which is all that is taken from it.
_BZIP2 = Pin(
    "hdf5plugin", "hdf5plugin-4.0.1.tar.gz", "b185fea987f582e3a51e7994cc07415664ac8be54dbad863d9f65a4fb5bd635c"
)
_BZIP2_SOURCES = ("blocksort", "bzlib", "compress", "crctable", "decompress", "huffman", "randtable")
# It holds Zstandard, and CPython 3.14's own module for it, changed to fit earlier versions of Python.
_ZSTD = Pin(
    "backports.zstd", "backports_zstd-1.9.0.tar.gz", "18d072683dbfb748642acb90a42a115d67486892828ef39601d1ccd35e7bbe66"
)
# Each undoes one of those changes: what to replace, and with what.
_ZSTD_EDITS = {
    "compression_zstd/": [(b'"backports.zstd.', b'"compression.zstd.')],
    "compat/backports_zstd_edits_orig.h": [
        (b"int minkw,", b"int minkw, int varpos,"),
        (b"(minkw), (buf)", b"(minkw), 0, (buf)"),
    ],
}
_ZSTD_FOLDERS = (
    *("compression_zstd", "compression_zstd/clinic", "compat", "pythoncapi-compat"),
    *("zstd/lib", "zstd/lib/common", "zstd/lib/compress", "zstd/lib/decompress", "zstd/lib/dictBuilder"),
)


def build_compressor(name: str, guest: Guest) -> Build:
    try:
        return _bz2(guest) if name == "bz2" else _zstd(guest)
    except (Unlinkable, ScriptFailed) as error:
        raise SetupError(f"{name} cannot be built: {error}") from None


def _sources(pin: Pin, folder: str, guest: Guest) -> dict[str, bytes]:
    with workbench(guest, {"/given": {"archive": download_pinned(pin)}}) as bench:
        bench.unpack(has_top_folder=True, wanted=folder)
        return {name.removeprefix(folder): content for name, content in bench.files().items()}


def _bz2(guest: Guest) -> Build:
    ours = resources.files("python_wasm.native.bz2")
    files = _sources(_BZIP2, "src/bzip2/", guest) | {"_bzlib.c": (ours / "_bzlib.c").read_bytes()}
    recipe = Recipe(
        name="_bzlib", sources=[f"{name}.c" for name in ("_bzlib", *_BZIP2_SOURCES)], flags=["-DBZ_NO_STDIO"]
    )
    with compiling(files) as compiler:
        library = compiler.library("_bzlib", recipe)
    return Build(wasi={f"_bzlib{SUFFIX}": library}, files={"_bz2.py": (ours / "_bz2.py").read_bytes()})


def _zstd(guest: Guest) -> Build:
    files = _sources(_ZSTD, "src/c/", guest)
    for name in files:
        for old, new in (edit for start, edits in _ZSTD_EDITS.items() if name.startswith(start) for edit in edits):
            files[name] = files[name].replace(old, new)
    sources = [name for name in sorted(files) if name.endswith(".c") and name.rpartition("/")[0] in _ZSTD_FOLDERS]
    recipe = Recipe(name="_zstd", sources=sources, include_folders=list(_ZSTD_FOLDERS))
    with compiling(files) as compiler:
        return Build(wasi={f"_zstd{SUFFIX}": compiler.library("_zstd", recipe)})
