"""Prepares the interpreter that every run starts from. The host takes a snapshot after `seal`."""

from __future__ import annotations

import gc
import importlib
import os
import sys

from . import event_loop, helpers, program, stdio

# An import that is already in the image costs a run nothing.
COMMON_MODULES = """
abc argparse array base64 bisect calendar cmath collections concurrent.futures concurrent.futures.thread contextlib copy
csv dataclasses datetime decimal difflib enum fnmatch fractions functools glob gzip hashlib heapq hmac html io itertools
json logging math numbers operator pathlib pickle pprint queue random re secrets shutil sqlite3 statistics string
struct tempfile textwrap threading time timeit typing unicodedata unittest urllib.parse uuid warnings
xml.etree.ElementTree zipfile zlib zoneinfo _strptime _pylong encodings.ascii encodings.latin_1 encodings.utf_8_sig
"""
_FREE_HEAP_BYTES = 2 << 20


def set_up() -> None:
    os.chdir("/work")
    os.environ.update(HOME="/work", TMPDIR="/tmp")
    stdio.install()
    helpers.install()
    event_loop.install()
    program.start_afresh()
    for name in COMMON_MODULES.split():
        importlib.import_module(name)
    sys.path[:] = ["/work", "/python"]


def seal() -> None:
    helpers.provide([], program.namespace)
    program.start_afresh()
    stdio.open_stdin()
    sys.path_importer_cache.pop("/work", None)
    gc.collect()
    # Otherwise a run's first collection writes to every page of the image.
    gc.freeze()
    # Leaves free heap behind, so that a small run need not grow the memory, and its instance can be restored.
    bytes(_FREE_HEAP_BYTES)
