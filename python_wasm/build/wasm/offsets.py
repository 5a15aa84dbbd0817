"""Moves a small constant that is added to an address into the load or store itself.

The two differ only where the sum wraps round to one of the lowest addresses: such an access now traps. Those addresses
are the far end of the C stack, which only a pointer that is already wrong would reach that way.
"""

from __future__ import annotations

from . import code
from .steps import ACCESSES, Code

_LOW_ADDRESSES = 1 << 14
# How many values an instruction takes and gives. Any other instruction makes the pass forget the stack.
_EFFECTS = {
    # Constants.
    **dict.fromkeys((code.LOCAL_GET, code.GLOBAL_GET, *range(0x41, 0x45)), (0, 1)),
    **dict.fromkeys((code.LOCAL_SET, code.GLOBAL_SET, code.DROP), (1, 0)),
    # Tests for zero, and conversions.
    **dict.fromkeys((code.LOCAL_TEE, *code.LOADS, 0x45, 0x50, *range(0xA7, 0xC5)), (1, 1)),
    # Comparisons, and arithmetic on two integers.
    **dict.fromkeys((*range(0x46, 0x50), *range(0x51, 0x67), *range(0x6A, 0x79), *range(0x7C, 0x8B)), (2, 1)),
    **dict.fromkeys(code.STORES, (2, 0)),
    code.SELECT: (3, 1),
}


def fold_offsets(source: Code) -> None:
    steps, dropped = source.steps, set[int]()
    # The step that gave each of the values on top of the stack.
    stack: list[int] = []
    for index, step in enumerate(steps):
        taken, given = _EFFECTS.get(step.opcode, (len(stack), 0))
        if step.opcode in ACCESSES and len(stack) >= taken and steps[add := stack[-taken]].opcode == code.I32_ADD:
            constant = steps[add - 1]
            if constant.opcode == code.I32_CONST and 0 <= constant.number < _LOW_ADDRESSES - step.number:
                steps[index] = step._replace(number=step.number + constant.number)
                dropped |= {add - 1, add}
        if taken:
            del stack[-taken:]
        if given:
            stack.append(index)
    source.steps = [step for index, step in enumerate(steps) if index not in dropped]
