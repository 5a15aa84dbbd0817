"""Small parts of the standard library that this build lacks or gets wrong, and that everyday code or packages use."""

from __future__ import annotations

import functools
import importlib.util
import os
import random
import sys
import tempfile
from collections.abc import Callable
from types import ModuleType
from typing import Any

from . import alarms, cpu_time, key_derivation, strftime

_native_chdir, _native_sample = os.chdir, random.Random.sample


@functools.wraps(_native_chdir)
def _chdir(path: Any) -> None:
    _native_chdir(path)
    # libc would leave `..` in the name of the current folder.
    _native_chdir(os.path.normpath(os.getcwd()))


@functools.wraps(_native_sample)
def _sample(generator: random.Random, population: Any, k: int, **options: Any) -> list[Any]:
    """len() fails on a range of ten-digit numbers, which is a usual way to make up identifiers."""
    size = -((population.start - population.stop) // population.step) if isinstance(population, range) else 0
    if size <= sys.maxsize or options or k < 0:
        return _native_sample(generator, population, k, **options)
    chosen: dict[int, None] = {}
    while len(chosen) < k:
        chosen[generator.randrange(size)] = None
    return [population[index] for index in chosen]


def cache_without_c_stack() -> None:
    """Makes `lru_cache` the library's Python one. It is slower, but recursion through it is bounded only by memory."""
    spec = importlib.util.find_spec("functools")
    assert spec and spec.loader
    pure, accelerator = importlib.util.module_from_spec(spec), sys.modules["_functools"]
    sys.modules["_functools"] = ModuleType("_functools")
    try:
        spec.loader.exec_module(pure)
    finally:
        sys.modules["_functools"] = accelerator
    vars(functools)["_lru_cache_wrapper"] = pure._lru_cache_wrapper


is_seeded = False
_generator = vars(random)["_inst"]
_seed_generator = super(random.Random, _generator).seed


def _noting(native: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(native)
    def seed(*args: Any, **kwargs: Any) -> None:
        global is_seeded
        native(*args, **kwargs)
        is_seeded = (*args, *kwargs.values(), None)[0] is not None

    return seed


def reseed(seed: int) -> None:
    """Each run and each fork gets its own random numbers, unless the code chose them."""
    if not is_seeded:
        _seed_generator(seed)
        _generator.gauss_next = None
    if tempfile._name_sequence is not None:  # type: ignore[attr-defined]
        vars(tempfile)["_name_sequence"] = None


def install() -> None:
    vars(random).update(seed=_noting(random.seed), setstate=_noting(random.setstate))
    vars(os)["chdir"] = _chdir
    setattr(random.Random, "sample", _sample)  # noqa: B010
    vars(random)["sample"] = vars(random)["_inst"].sample
    for part in (alarms, cpu_time, key_derivation, strftime):
        part.install()
