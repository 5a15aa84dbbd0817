"""Makes a module count what it does, in its own memory, and turns those counts into a profile."""

from __future__ import annotations

from collections.abc import Sequence

from . import code
from .fuse import PAGE_BYTES
from .module import I32, Module
from .profile import Counts, Profile
from .steps import Code, Step, decode, encode

_WORD = 4
# An indirect call has this many pairs of a slot and a count. Slots that share a pair are counted as the last of them.
_PAIRS = 31
_BOUNDARIES = (code.BR_IF, code.IF, code.ELSE, code.LOOP, code.END, code.BR, code.BR_TABLE, code.UNREACHABLE)
_I32_SHL, _I32_REM_U = 0x74, 0x70


class Counters:
    """They are 32-bit words, in `size` bytes from `address`, past the memory that the module had."""

    def __init__(self, module: Module) -> None:
        (memory,) = module.memories
        self.address, self.size = memory.minimum * PAGE_BYTES, 0
        # For each function: the first word of each stretch of steps, and of each indirect call, by step.
        self._places: list[tuple[tuple[str, int], dict[int, int], dict[int, int]]] = []
        for function in module.functions:
            source = decode(function)
            self._add_to(source, function.name)
            encode(source, function)
        module.memories = [memory._replace(minimum=memory.minimum - (-self.size // PAGE_BYTES))]

    def _add_to(self, source: Code, name: str) -> None:
        stretches, calls, steps = dict[int, int](), dict[int, int](), list[Step]()
        self._places.append(((name, len(source.steps)), stretches, calls))
        slot = source.add_locals(bytes([I32, I32]))
        pair = slot + 1
        for index, step in enumerate(source.steps):
            if not index or source.steps[index - 1].opcode in _BOUNDARIES:
                stretches[index] = self.size // _WORD
                steps += _increment(Step(code.I32_CONST, 0), self._take(1))
            if step.opcode == code.CALL_INDIRECT:
                calls[index], at = self.size // _WORD, self._take(2 * _PAIRS)
                steps += [Step(code.LOCAL_TEE, slot), Step(code.I32_CONST, _PAIRS), Step(_I32_REM_U)]
                steps += [Step(code.I32_CONST, 3), Step(_I32_SHL), Step(code.LOCAL_TEE, pair)]
                steps += [Step(code.LOCAL_GET, slot), Step(code.I32_STORE, at, b"\0")]
                steps += [*_increment(Step(code.LOCAL_GET, pair), at + _WORD), Step(code.LOCAL_GET, slot)]
            steps.append(step)
        source.steps = steps

    def _take(self, words: int) -> int:
        self.size += words * _WORD
        return self.address + self.size - words * _WORD

    def instructions_run(self, words: Sequence[int]) -> int:
        return sum(
            words[word] * (end - start)
            for (_, size), stretches, _ in self._places
            for (start, word), end in zip(stretches.items(), [*stretches, size][1:], strict=True)
        )

    def add(self, profile: Profile, words: Sequence[int], weight: float = 1) -> None:
        for key, stretches, calls in self._places:
            if stretches and words[stretches[0]]:
                counts = profile.setdefault(key, Counts())
                for step, word in stretches.items():
                    counts.runs[step] += round(words[word] * weight)
                for step, first in calls.items():
                    for word in range(first, first + 2 * _PAIRS, 2):
                        counts.callees[step, words[word]] += round(words[word + 1] * weight)


def _increment(base: Step, offset: int) -> list[Step]:
    load, store = Step(code.I32_LOAD, offset, b"\0"), Step(code.I32_STORE, offset, b"\0")
    return [base, base, load, Step(code.I32_CONST, 1), Step(code.I32_ADD), store]
