"""Prepares the interpreter that every run starts from. The host takes a snapshot after `seal`."""

from __future__ import annotations

import gc
import importlib
import os
import sys
from importlib.util import cache_from_source

from .code import failures, program
from .concurrency import event_loop, pools, threads
from .integers import rewriting
from .library import missing, scientific, seeding, stand_ins
from .library.scientific.warm_up import warm_up
from .process import descriptors, empty_path, listing, machine, modes, shutdown, stdio, working_folder
from .tools import helpers

# An import that is already in the image costs a run nothing.
COMMON_MODULES = """
abc argparse array base64 bisect calendar cmath collections concurrent.futures concurrent.futures.thread contextlib copy
csv dataclasses datetime decimal difflib enum fnmatch fractions functools glob gzip hashlib heapq hmac html io itertools
json logging math numbers operator pathlib pickle pprint queue random re secrets shutil sqlite3 statistics string
struct tempfile textwrap threading time timeit typing unicodedata unittest urllib.parse uuid warnings
xml.etree.ElementTree zipfile zlib zoneinfo _strptime _pylong encodings.ascii encodings.latin_1 encodings.utf_8_sig
"""
_FREE_HEAP_BYTES = 3 << 19
# The allocator keeps freed blocks of each small size. A small run takes no more than this many of each.
_KEPT_BLOCKS, _LARGEST_KEPT_BYTES = 24, 512
_fillers: list[object] = []


def set_up() -> None:
    os.chdir("/work")
    for part in (stdio, helpers, threads, pools, event_loop, stand_ins, missing, shutdown):
        part.install()
    for part in (empty_path, working_folder, descriptors, listing, modes, machine, rewriting):
        part.install()
    program.start_afresh()
    for name in COMMON_MODULES.split():
        importlib.import_module(name)
    library = failures.LIBRARY
    # CPython was built to find the sources of its frozen modules elsewhere.
    built_for, vars(sys)["_stdlib_dir"] = vars(sys)["_stdlib_dir"], library
    for module in sys.modules.values():
        if built_for and (file := vars(module).get("__file__") or "").startswith(f"{built_for}/"):
            module.__file__ = file.replace(built_for, library)
    sys.path[:] = ["/work", library, "/packages"]
    # Last, since it waits for the first look into `random`.
    seeding.install()


def compile_packages() -> None:
    """Leaves the bytecode in /work. A file that does not compile fails when it is imported, as it normally would."""
    import py_compile

    for folder, inner, names in os.walk("/packages"):
        inner[:] = [name for name in inner if name != "tests"]
        for source in (f"{folder}/{name}" for name in names if name.endswith(".py")):
            target = cache_from_source(source).replace("/packages", "/work", 1)
            py_compile.compile(source, target, invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH, quiet=2)


def seal() -> None:
    warm_up()
    helpers.provide(b"", program.namespace)
    program.start_afresh()
    stdio.open_stdin()
    os.chdir("/work")
    seeding.forget_seeds()
    seeding.forget_temporary_names()
    scientific.forget_run()
    for folder in ("/work", "/packages"):
        sys.path_importer_cache.pop(folder, None)
    gc.collect()
    _fill_gaps_in_heap()
    # Otherwise a run's first collection writes to every page of the image.
    gc.freeze()
    # Leaves free heap behind, so that a small run need not grow the memory, and its instance can be restored.
    bytes(_FREE_HEAP_BYTES)


def _fill_gaps_in_heap() -> None:
    """So that what a run allocates lies side by side. Each page that it writes to costs time, and must be reset."""
    gc.disable()
    # A chain of tuples, since a growing list would leave new gaps.
    chain: object = None
    for size in range(2, _LARGEST_KEPT_BYTES, 16):
        for _ in range(_KEPT_BLOCKS):
            chain = chain, bytes(size)
    adjacent = 0
    while adjacent < 1000:
        last, chain = id(chain), (chain,)
        adjacent = adjacent + 1 if 0 < id(chain) - last <= 64 else 0
    _fillers.append(chain)
    gc.enable()
