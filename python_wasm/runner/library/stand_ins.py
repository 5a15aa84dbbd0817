"""Small parts of the standard library that this build lacks or gets wrong, and that everyday code or packages use."""

from __future__ import annotations

import functools
import importlib.util
import random
import sys
from types import ModuleType
from typing import Any

from . import alarms, cpu_time, key_derivation, strftime

_native_sample = random.Random.sample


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


def install() -> None:
    setattr(random.Random, "sample", _sample)  # noqa: B010
    vars(random)["sample"] = vars(random)["_inst"].sample
    for part in (alarms, cpu_time, key_derivation, strftime):
        part.install()
