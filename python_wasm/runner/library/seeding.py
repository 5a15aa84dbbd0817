"""Gives each run and each fork its own random numbers, unless the code chose a seed.

Seeding takes longer than a small run. So `random` holds none of its functions until something asks for one, and only
from then on is it seeded at the start of each run.
"""

from __future__ import annotations

import functools
import random
import sys
import tempfile
from collections.abc import Callable
from types import BuiltinMethodType, FunctionType, MethodType
from typing import Any

from .. import channel
from ..protocol import SEED

_names = vars(random)
_generator = _names["_inst"]
_seed_generator = super(random.Random, _generator).seed
_put_away: dict[str, Any] = {}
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
    functions = [name for name in random.__all__ if isinstance(_names[name], _FUNCTION)]
    # `main` uses the others as globals, which would not bring them back.
    _put_away.update({name: _names.pop(name) for name in (*functions, "_inst", "main") if name in _names})
    _names.update(__getattr__=_on_first_use, __dir__=lambda: [*_names, *_put_away])


_FUNCTION = BuiltinMethodType | FunctionType | MethodType


def _on_first_use(name: str) -> Any:
    if name not in _put_away:
        raise AttributeError(f"module 'random' has no attribute {name!r}", name=name, obj=random)
    _reseed_random()
    for other, value in _put_away.items():
        _names.setdefault(other, value)
    _put_away.clear()
    del _names["__getattr__"], _names["__dir__"]
    return _names[name]


def _reseed_random() -> None:
    _seed_generator(int.from_bytes(channel.send(SEED)))
    _generator.gauss_next = None


def watch_numpy(module: Any) -> None:
    module.seed, module.set_state = _noting("numpy", module.seed), _noting("numpy", module.set_state)


def begin_run() -> None:
    if not _put_away and "random" not in _seeded:
        _reseed_random()
    if (numpy_random := sys.modules.get("numpy.random")) and "numpy" not in _seeded:
        numpy_random.seed.__wrapped__(list(memoryview(channel.send(SEED)).cast("I")))


def forget_seeds() -> None:
    _seeded.clear()


def forget_temporary_names() -> None:
    vars(tempfile)["_name_sequence"] = None
