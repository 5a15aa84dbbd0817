"""How often each instruction ran in training, and its text form.

A line holds a function's name, its number of steps, and then `7:30` for "from step 7 on, each ran 30 times" or
`9>1185:20` for "the indirect call at step 9 went to slot 1185 of the table 20 times".
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from .steps import Code, Step


@dataclass
class Counts:
    # By the step from which each holds.
    runs: Counter[int] = field(default_factory=Counter)
    # By step and slot.
    callees: Counter[tuple[int, int]] = field(default_factory=Counter)


# By name and number of steps, so that a function that has changed has no counts. That costs only speed.
Profile = dict[tuple[str, int], Counts]


def parse_profile(text: str) -> Profile:
    profile = Profile()
    for line in text.splitlines():
        name, size, *words = line.split()
        counts = profile[name, int(size)] = Counts()
        for word in words:
            place, _, count = word.partition(":")
            step, _, slot = place.partition(">")
            if slot:
                counts.callees[int(step), int(slot)] = int(count)
            else:
                counts.runs[int(step)] = int(count)
    return profile


def format_profile(profile: Profile) -> str:
    lines = []
    for (name, size), counts in sorted(profile.items()):
        words, last = [name, str(size)], 0
        for step, count in sorted(counts.runs.items()):
            if count != last:
                words.append(f"{step}:{count}")
            last = count
        words += [f"{step}>{slot}:{count}" for (step, slot), count in sorted(counts.callees.items()) if count]
        lines.append(" ".join(words) + "\n")
    return "".join(lines)


def apply_counts(source: Code, counts: Counts) -> None:
    steps, runs = list[Step](), 0
    for index, step in enumerate(source.steps):
        runs = counts.runs.get(index, runs)
        steps.append(step._replace(runs=runs) if runs else step)
    source.steps = steps
