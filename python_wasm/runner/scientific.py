"""What numpy and matplotlib need of the runner. Nothing here imports them: it acts only if the code has."""

from __future__ import annotations

import functools
import os
import sys
from typing import Any

_is_seeded = False


def note_seeding(random: Any) -> None:
    def noting(native: Any) -> Any:
        @functools.wraps(native)
        def seed(*args: Any, **kwargs: Any) -> None:
            global _is_seeded
            native(*args, **kwargs)
            _is_seeded = (*args, *kwargs.values(), None)[0] is not None

        return seed

    random.seed, random.set_state = noting(random.seed), noting(random.set_state)


def reseed(seed: bytes) -> None:
    if not _is_seeded and (random := sys.modules.get("numpy.random")):
        random.seed.__wrapped__(list(memoryview(seed).cast("I")))


def forget_seeding() -> None:
    global _is_seeded
    _is_seeded = False


def note_saving(figures: Any) -> None:
    native = figures.Figure.savefig

    @functools.wraps(native)
    def savefig(figure: Any, *args: Any, **kwargs: Any) -> None:
        native(figure, *args, **kwargs)
        figure._was_saved = True

    figures.Figure.savefig = savefig


def show_as_files(pyplot: Any) -> None:
    pyplot.show = functools.wraps(pyplot.show)(lambda *args, **kwargs: save_figures(None))


def save_figures(result: Any) -> Any:
    """Writes each open figure that the code has not saved, and closes all. A figure as the result becomes its path."""
    if (figures := sys.modules.get("matplotlib.figure")) is None:
        return result
    first = result
    for _ in range(2):
        first = first[-1] if isinstance(first, list | tuple) and first else first
    if isinstance(first, sys.modules["matplotlib.artist"].Artist):
        drawn = first.get_figure(root=True)
        # What a call such as `plt.plot(...)` returns tells a model nothing.
        result = _save(drawn) if isinstance(drawn, figures.Figure) and not hasattr(drawn, "_was_saved") else None
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        for figure in map(pyplot.figure, pyplot.get_fignums()):
            if figure.axes and not hasattr(figure, "_was_saved"):
                _save(figure)
        pyplot.close("all")
    return result


def _save(figure: Any) -> str:
    number = 1
    while os.path.exists(f"/work/figure_{number}.png"):
        number += 1
    figure.savefig(f"/work/figure_{number}.png", bbox_inches="tight")
    return f"figure_{number}.png"
