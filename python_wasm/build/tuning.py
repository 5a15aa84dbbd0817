"""Makes the guest faster, mostly where a profile says that it matters. This CPython had no link-time optimisation."""

from __future__ import annotations

from pathlib import Path

from .wasm.indirect import expect_callees
from .wasm.inline import Inliner
from .wasm.module import Module
from .wasm.offsets import fold_offsets
from .wasm.profile import Profile, apply_counts
from .wasm.steps import Code, decode, encode

# From benchmarks/guest_profile.py. Its counts are scaled as if this many steps had run in all.
PROFILE, PROFILED_STEPS = Path(__file__).parent / "profile.txt", 10**9
_LEAST_INDIRECT_CALLS = 2000
_TINY_STEPS, _MOST_INLINED_STEPS = 12, 2500
_CALLS_FOR_EACH_INLINED_STEP = 25


def tune(module: Module, profile: Profile) -> None:
    sources = [decode(function) for function in module.functions]
    for function, source in zip(module.functions, sources, strict=True):
        if counts := profile.get((function.name, len(source.steps))):
            apply_counts(source, counts)
            expect_callees(module, source, counts, _LEAST_INDIRECT_CALLS)
        fold_offsets(source)
    inliner = Inliner(module, sources, _pays)
    for index, function in enumerate(module.functions):
        encode(inliner.expanded(index), function)


def _pays(calls: float, callee: Code) -> bool:
    size = len(callee.steps)
    if size <= _TINY_STEPS:
        return True
    # Without counts of its own, every call in the callee would look as common as the callee.
    return callee.entries > 0 and size <= _MOST_INLINED_STEPS and calls >= size * _CALLS_FOR_EACH_INLINED_STEP
