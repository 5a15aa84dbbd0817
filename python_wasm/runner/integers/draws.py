"""`np.random`'s older generator counts in C's `long`. Where that would change a draw, we redo it or refuse."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable
from typing import Any

from . import memory

_MOST_32, _MOST_64 = 2**31 - 1, 2**63 - 1


def install(random: Any) -> None:
    generator = random.RandomState
    wrappers = {"randint": _wide_randint, "zipf": _wide_zipf, "tomaxint": _wide_tomaxint}
    wrappers |= dict.fromkeys(("geometric", "negative_binomial"), _refusing_overflow)
    memory.replace_members(generator, {name: wrap(vars(generator)[name]) for name, wrap in wrappers.items()})
    for module in (random, random.mtrand):
        vars(module).update({name: getattr(random.mtrand._rand, name) for name in wrappers if hasattr(module, name)})


def _wide_randint(native: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(native)
    def randint(generator: Any, low: Any, high: Any = None, size: Any = None, dtype: Any = int) -> Any:
        if dtype is not int and not (isinstance(dtype, str) and dtype in ("l", "long")):
            return native(generator, low, high, size, dtype)
        drawn = native(generator, low, high, size, "int64")
        return int(drawn) if dtype is int and size is None and not drawn.ndim else drawn

    return randint


def _wide_tomaxint(native: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(native)
    def tomaxint(generator: Any, size: Any = None) -> Any:
        drawn = (generator.randint(0, 2**64, size, "uint64") >> 1).astype(int)
        return int(drawn) if size is None else drawn

    return tomaxint


def _refusing_overflow(native: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(native)
    def draw(generator: Any, *args: Any, **kwargs: Any) -> Any:
        drawn = native(generator, *args, **kwargs)
        # WebAssembly turns a float that is too large into the largest integer.
        if sys.modules["numpy"].any(drawn == _MOST_32):
            raise OverflowError(f"A draw is past 2**31 - 1. Use np.random.default_rng().{native.__name__}")
        return drawn

    return draw


def _wide_zipf(native: Callable[..., Any]) -> Callable[..., Any]:
    """numpy draws again when a value does not fit, which cuts off the tail and shifts every later draw."""

    @functools.wraps(native)
    def zipf(generator: Any, a: Any, size: Any = None) -> Any:
        numpy = sys.modules["numpy"]
        if not numpy.all(numpy.asarray(a, float) > 1):
            return native(generator, a, size)
        exponents = numpy.broadcast_to(numpy.asarray(a, float), numpy.shape(a) if size is None else size)
        drawn = [_zipf(generator.random_sample, exponent - 1) for exponent in exponents.ravel().tolist()]
        return drawn[0] if size is None and not exponents.ndim else numpy.array(drawn, int).reshape(exponents.shape)

    return zipf


def _zipf(uniform: Callable[[], float], excess: float) -> int:
    """Devroye's rejection method, taking the same two numbers for each try as numpy does."""
    bound = 2.0**excess
    while True:
        first, second = 1.0 - uniform(), uniform()
        if -math.log2(first) / excess > 64 or (candidate := math.floor(first ** (-1.0 / excess))) > _MOST_64:
            continue
        ratio = (1.0 + 1.0 / candidate) ** excess
        if second * candidate * (ratio - 1.0) / (bound - 1.0) <= ratio / bound:
            return int(candidate)
