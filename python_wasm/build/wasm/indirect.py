"""Calls a function directly while a pointer is the usual one, which also lets it be inlined.

No instruction can change the table, so a slot always holds the same function.
"""

from __future__ import annotations

from collections import Counter, defaultdict

from . import code
from .module import I32, Module
from .profile import Counts
from .steps import Code, Step

_MOST_CALLEES, _LEAST_SHARE = 3, 0.15
# Nothing branches to these blocks.
_LABEL = -1


def expect_callees(module: Module, source: Code, counts: Counts, least_calls: float) -> None:
    """Call it before anything else moves a step."""
    sites = defaultdict[int, Counter[int]](Counter)
    for (index, slot), calls in counts.callees.items():
        if calls >= max(least_calls, _LEAST_SHARE * source.steps[index].runs):
            sites[index][slot] = calls
    for index in sorted(sites, reverse=True):
        if (call := source.steps[index]).opcode == code.CALL_INDIRECT:
            source.steps[index : index + 1] = _dispatch(module, source, call, sites[index].most_common(_MOST_CALLEES))


def _dispatch(module: Module, source: Code, call: Step, usual: list[tuple[int, int]]) -> list[Step]:
    signature = module.types[call.number]
    if len(signature.results) > 1:
        return [call]
    first = source.add_locals(signature.parameters + bytes([I32]))
    *arguments, pointer = range(first, len(source.locals))
    left, ends = call.runs, list[Step]()
    steps = [Step(code.LOCAL_SET, local, runs=left) for local in (pointer, *reversed(arguments))]
    for slot, calls in usual:
        if (callee := _callee(module, slot)) is None or module.signature_of(callee) != signature:
            continue
        test = [Step(code.LOCAL_GET, pointer), Step(code.I32_CONST, slot), Step(code.I32_EQ)]
        test.append(Step(code.IF, _LABEL, signature.results or bytes([code.NO_RESULT])))
        direct = [*(Step(code.LOCAL_GET, local) for local in arguments), Step(code.CALL, callee), Step(code.ELSE)]
        steps += [step._replace(runs=left) for step in test] + [step._replace(runs=calls) for step in direct]
        left = max(0, left - calls)
        ends.append(Step(code.END, _LABEL, runs=left))
    steps += [Step(code.LOCAL_GET, local, runs=left) for local in (*arguments, pointer)]
    return [*steps, call._replace(runs=left), *reversed(ends)]


def _callee(module: Module, slot: int) -> int | None:
    return next((items[slot - at.offset] for at, items in module.elements if 0 <= slot - at.offset < len(items)), None)
