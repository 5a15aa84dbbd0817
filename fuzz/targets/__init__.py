"""Each module here is a fuzz target, unless its name starts with `_`. Its docstring states its oracle. It has:

COVERS       globs, from the repository's root, of the files that it aims at: their coverage guides the fuzzer and is reported
check(data)  tries one input, and raises on a finding, or `choices.NoCase` if the input did not reach the oracle
seeds()      the inputs to start from
FAULTS       faults that it must find when they are planted: (file, sound text, faulty text), or more such pairs of texts
WORDS        optional: bytes or text for the fuzzer to splice in
QUICK_CASES  optional: how many inputs the short pass among the tests tries
LONGEST      optional: the most bytes that the fuzzer puts in an input; a longer seed raises it
"""

import importlib
from pathlib import Path

ROOT = Path(__file__).parents[2]
NAMES = sorted(path.stem for path in Path(__file__).parent.glob("[!_]*.py"))


def load(name):
    return importlib.import_module(f"targets.{name}")


def files_in(patterns):
    """The source files that these globs match. Both are from the repository's root."""
    found = {path for pattern in patterns for path in ROOT.glob(pattern)}
    return sorted(str(path.relative_to(ROOT)) for path in found if path.suffix == ".py")


def words(target):
    return [word.encode() if isinstance(word, str) else word for word in getattr(target, "WORDS", ())]
