"""Gives each run and each fork its own random numbers, unless the code chose a seed.

Seeding takes longer than a small run. So `random` is seeded when something first looks into it, and only from
then on at the start of each run.
"""

from __future__ import annotations

import functools
import random
import sys
import tempfile
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .. import channel
from ..protocol import SEED

_names = vars(random)
_generator = _names["_inst"]
_seed_generator = super(random.Random, _generator).seed
_is_in_use = False
# The modules whose seed the code chose.
_seeded: set[str] = set()


def _noting(module: str, native: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(native)
    def seed(*args: Any, **kwargs: Any) -> None:
        native(*args, **kwargs)
        if (*args, *kwargs.values(), None)[0] is None:
            _seeded.discard(module)
        else:
            _seeded.add(module)

    return seed


def install() -> None:
    _names.update(seed=_noting("random", random.seed), setstate=_noting("random", random.setstate))
    random.__class__ = _Unused


class _Unused(ModuleType):
    def __getattribute__(self, name: str) -> Any:
        global _is_in_use
        if name == "__dict__" or not name.startswith("__"):
            _is_in_use, random.__class__ = True, ModuleType
            _reseed_random()
        return ModuleType.__getattribute__(self, name)


_Unused.__name__, _Unused.__qualname__, _Unused.__module__ = "module", "module", "builtins"


def _reseed_random() -> None:
    _seed_generator(int.from_bytes(channel.send(SEED)))
    _generator.gauss_next = None


def watch_numpy(module: Any) -> None:
    module.seed, module.set_state = _noting("numpy", module.seed), _noting("numpy", module.set_state)


def begin_run() -> None:
    if _is_in_use and "random" not in _seeded:
        _reseed_random()
    if (numpy_random := sys.modules.get("numpy.random")) and "numpy" not in _seeded:
        numpy_random.seed.__wrapped__(list(memoryview(channel.send(SEED)).cast("I")))


def forget_seeds() -> None:
    _seeded.clear()


def forget_temporary_names() -> None:
    vars(tempfile)["_name_sequence"] = None
