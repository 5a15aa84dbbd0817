"""Turns figures into files: matplotlib's into pictures, and plotly's into web pages."""

from __future__ import annotations

import functools
import importlib
import itertools
import os
import sys
from typing import Any, NoReturn

from ...values.foreign import is_a

# The figures that this run has saved, each with its path if it has one.
_saved: dict[Any, str | None] = {}
# The pages that this run has written, by their figure's JSON.
_pages: dict[str, str] = {}
_DEEPEST_FIGURE = 3
_NO_BROWSER = (
    "plotly needs a browser to make a picture, and the sandbox has none. "
    "Call fig.show() to get an HTML file, or draw with matplotlib to get a PNG"
)


def forget() -> None:
    _saved.clear()
    _pages.clear()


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


def show_as_pages(renderers: Any) -> None:
    @functools.wraps(renderers.show)
    def show(fig: Any, renderer: object = None, validate: bool = True, **options: Any) -> None:
        save_page(fig, validate, options.get("config"))

    renderers.show = show


def refuse_pictures(kaleido: Any) -> None:
    def refuse(*args: object, **kwargs: object) -> NoReturn:
        raise RuntimeError(_NO_BROWSER)

    kaleido.to_image = kaleido.write_image = kaleido.write_images = refuse


def is_plotly_figure(value: object) -> bool:
    return is_a(value, "plotly.basedatatypes", "BaseFigure")


def save_page(figure: Any, validate: bool = True, config: object = None) -> str:
    """The page holds plotly.js, so it needs no network. That is 5 MB, so an unchanged figure gets no second page."""
    plotly = importlib.import_module("plotly.io")
    content = plotly.to_json(figure, validate=validate)
    if content not in _pages or not os.path.exists(f"/work/{_pages[content]}"):
        name = unused_name("html")
        plotly.write_html(figure, f"/work/{name}", config=config, include_plotlyjs=True, validate=validate)
        _pages[content] = name
    return _pages[content]


def save_figures(result: Any) -> Any:
    """Writes each open figure that the code has not saved, and closes all. A figure in the result becomes its path."""
    if "matplotlib.figure" not in sys.modules and "plotly.basedatatypes" not in sys.modules:
        return result
    result = _with_paths(result, _DEEPEST_FIGURE)
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        for figure in map(pyplot.figure, pyplot.get_fignums()):
            if figure.axes and figure not in _saved:
                _save(figure)
        pyplot.close("all")
    return result


def _with_paths(value: Any, room: int) -> Any:
    if is_plotly_figure(value):
        return save_page(value)
    if "matplotlib.figure" in sys.modules and (figure := _figure_of(value, room)) is not None:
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
    name = unused_name("png")
    figure.savefig(f"/work/{name}", bbox_inches="tight")
    return name


def unused_name(extension: str) -> str:
    names = (f"figure_{number}.{extension}" for number in itertools.count(1))
    return next(name for name in names if not os.path.exists(f"/work/{name}"))
