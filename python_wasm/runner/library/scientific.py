"""What numpy and matplotlib need of the runner. Nothing here imports them: it acts only if the code has."""

from __future__ import annotations

import functools
import os
import sys
from typing import Any

# The figures that this run has saved, each with its path if it has one.
_saved: dict[Any, str | None] = {}
_DEEPEST_FIGURE = 3


def forget_figures() -> None:
    _saved.clear()


def note_saving(figures: Any) -> None:
    native = figures.Figure.savefig

    @functools.wraps(native)
    def savefig(figure: Any, *args: Any, **kwargs: Any) -> None:
        native(figure, *args, **kwargs)
        target = args[0] if args else kwargs.get("fname")
        path = os.path.abspath(target) if isinstance(target, str | os.PathLike) else ""
        is_returned = path.startswith("/work/") and os.path.exists(path)
        _saved[figure] = path.removeprefix("/work/") if is_returned else _saved.get(figure)

    figures.Figure.savefig = savefig


def show_as_files(pyplot: Any) -> None:
    pyplot.show = functools.wraps(pyplot.show)(lambda *args, **kwargs: save_figures(None))


def save_figures(result: Any) -> Any:
    """Writes each open figure that the code has not saved, and closes all. A figure in the result becomes its path."""
    if "matplotlib.figure" not in sys.modules:
        return result
    result = _with_paths(result, _DEEPEST_FIGURE)
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        for figure in map(pyplot.figure, pyplot.get_fignums()):
            if figure.axes and figure not in _saved:
                _save(figure)
        pyplot.close("all")
    return result


def _with_paths(value: Any, room: int) -> Any:
    if (figure := _figure_of(value, room)) is not None:
        return _saved.get(figure) or _save(figure)
    if room and type(value) in (list, tuple):
        return type(value)(_with_paths(item, room - 1) for item in value)
    if room and type(value) is dict:
        return {key: _with_paths(item, room - 1) for key, item in value.items()}
    return value


def _figure_of(value: Any, room: int) -> Any:
    """The one figure that the value is nothing but parts of, as is what `plt.plot(...)` returns."""
    if isinstance(value, sys.modules["matplotlib.artist"].Artist):
        return value.get_figure(root=True)
    if isinstance(value, sys.modules["numpy"].ndarray) and value.dtype.kind == "O":
        value = list(value.flat)
    if not (room and isinstance(value, list | tuple) and value):
        return None
    first = _figure_of(value[0], room - 1)
    return first if first is not None and all(_figure_of(item, room - 1) is first for item in value) else None


def _save(figure: Any) -> str:
    number = 1
    while os.path.exists(f"/work/figure_{number}.png"):
        number += 1
    figure.savefig(f"/work/figure_{number}.png", bbox_inches="tight")
    return f"figure_{number}.png"
