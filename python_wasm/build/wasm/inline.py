"""Replaces calls with the callee's code. Each call costs a check of the stack, of fuel and of the deadline."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from . import code
from .module import Module
from .steps import LOCALS, OPENERS, OUT, Code, Step

# Copies hold calls too, so a function could otherwise grow without end.
_MOST_STEPS = 100_000
_ZERO = {
    0x7F: Step(code.I32_CONST),
    0x7E: Step(code.I64_CONST, rest=b"\0"),
    0x7D: Step(0x43, rest=bytes(4)),
    0x7C: Step(0x44, rest=bytes(8)),
    0x7B: Step(0xFD, rest=b"\x0c" + bytes(16)),
}


class Inliner:
    def __init__(self, module: Module, sources: list[Code], pays: Callable[[float, Code], bool]) -> None:
        """`pays` is given how often a call is made, and the callee."""
        self._module, self._sources, self._pays = module, sources, pays

    def expanded(self, index: int) -> Code:
        """The function, with copies of its callees, and of theirs."""
        result = Code(self._sources[index].locals, [])
        self._append(result, self._sources[index].steps, {index: 0}, (index,))
        return result

    def _append(self, result: Code, steps: list[Step], bases: dict[int, int], callers: tuple[int, ...]) -> None:
        for step in steps:
            if step.opcode != code.CALL or len(result.steps) > _MOST_STEPS or not self._is_wanted(step, callers):
                result.steps.append(step)
                continue
            callee = step.number - len(self._module.imports)
            # Copies of one callee share their locals, since one has ended before the next starts.
            if callee not in bases:
                bases[callee] = result.add_locals(self._sources[callee].locals)
            self._append(result, list(self._copy(callee, bases[callee], step.runs)), bases, (*callers, callee))

    def _is_wanted(self, call: Step, callers: tuple[int, ...]) -> bool:
        callee = call.number - len(self._module.imports)
        return (
            callee >= 0
            and callee not in callers
            and len(self._module.functions[callee].signature.results) <= 1
            and self._pays(call.runs, self._sources[callee])
        )

    def _copy(self, callee: int, base: int, calls: float) -> Iterator[Step]:
        source, (parameters, results) = self._sources[callee], self._module.functions[callee].signature
        for local in reversed(range(len(parameters))):
            yield Step(code.LOCAL_SET, base + local, runs=calls)
        for local in sorted(_read_before_set(source.steps) - {*range(len(parameters))}):
            yield _ZERO[source.locals[local]]._replace(runs=calls)
            yield Step(code.LOCAL_SET, base + local, runs=calls)
        yield Step(code.BLOCK, OUT, results or bytes([code.NO_RESULT]), calls)
        share = min(1, calls / source.entries) if source.entries else None
        for opcode, number, rest, runs, labels in source.steps:
            local_base = base if opcode in LOCALS else 0
            yield Step(opcode, local_base + number, rest, calls if share is None else runs * share, labels)
        yield Step(code.END, OUT, runs=calls)


def _read_before_set(steps: list[Step]) -> set[int]:
    """The locals that some path reads while they still hold their first value."""
    # Sets of locals are bit masks. Where no path leads, every local counts as set.
    found, now, everything = set[int](), 0, -1
    # For each open block: its opener, what is set on entry, and what is set on every branch to its end so far.
    blocks = [(Step(code.BLOCK, OUT), now)]
    at_end = [everything]
    for step in steps:
        if step.opcode == code.LOCAL_GET and not now >> step.number & 1:
            found.add(step.number)
        elif step.opcode in (code.LOCAL_SET, code.LOCAL_TEE):
            now |= 1 << step.number
        elif step.opcode in OPENERS:
            blocks.append((step, now))
            at_end.append(everything)
        elif step.opcode == code.ELSE:
            at_end[-1] &= now
            opener, now = blocks[-1]
            blocks[-1] = opener, everything
        elif step.opcode == code.END:
            (opener, on_entry), on_branches = blocks.pop(), at_end.pop()
            if opener.opcode != code.LOOP:
                now &= on_branches & (on_entry if opener.opcode == code.IF else everything)
        elif step.opcode in (code.BR, code.BR_IF, code.BR_TABLE):
            for depth, (opener, _) in enumerate(blocks):
                if opener.number in (step.labels or (step.number,)):
                    at_end[depth] &= now
            if step.opcode != code.BR_IF:
                now = everything
    return found
