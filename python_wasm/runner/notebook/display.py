"""The stand-in for `IPython.display`. Text is printed, and a picture becomes a file."""

from __future__ import annotations

import json
import os
import sys
from typing import Any

from ..library.scientific.figures import is_plotly_figure, save_page, unused_name

__all__ = ["HTML", "JSON", "SVG", "Code", "Image", "Latex", "Markdown", "Math", "Pretty", "clear_output", "display"]


class _Text:
    def __init__(self, data: Any = None, url: str | None = None, filename: Any = None, **options: Any) -> None:
        if filename is not None:
            with open(filename) as file:
                data = file.read()
        self.data = url if data is None else data

    def __repr__(self) -> str:
        return str(self.data)


HTML, SVG, Code, Latex, Markdown, Math, Pretty = (
    type(name, (_Text,), {}) for name in ("HTML", "SVG", "Code", "Latex", "Markdown", "Math", "Pretty")
)


class JSON(_Text):
    def __repr__(self) -> str:
        return self.data if isinstance(self.data, str) else json.dumps(self.data)


class Image:
    """Bytes are written to a file at once, so that they come back however the image is shown."""

    def __init__(self, data: Any = None, url: str | None = None, filename: Any = None, **options: Any) -> None:
        if isinstance(data, bytes | bytearray | memoryview):
            data = _write_picture(bytes(data))
        if not (place := filename or data or url):
            raise ValueError("Image needs bytes, a file's name or a URL")
        self.filename = os.fspath(place)
        if "://" not in self.filename:
            os.stat(self.filename)  # raises if it is missing

    def __repr__(self) -> str:
        return f"<Image {self.filename}>"


def display(*values: object, **options: object) -> None:
    """Prints each value as a notebook would show it. A figure or an image is saved as a file."""
    for value in values:
        print(_as_text(value))


def clear_output(wait: bool = False) -> None:
    """What was printed stays."""


def _as_text(value: Any) -> str:
    figures = sys.modules.get("matplotlib.figure")
    if figures and isinstance(value, figures.Figure):
        name = unused_name("png")
        value.savefig(f"/work/{name}", bbox_inches="tight")
        return f"<Figure {name}>"
    if is_plotly_figure(value):
        return f"<Figure {save_page(value)}>"
    kind: Any = type(value)
    if kind.__module__.startswith("PIL.") and hasattr(kind, "_repr_png_") and (picture := value._repr_png_()):
        return repr(Image(picture))
    if kind.__repr__ is object.__repr__:
        for method in ("_repr_markdown_", "_repr_html_", "_repr_latex_", "_repr_svg_"):
            if hasattr(kind, method) and isinstance(text := getattr(value, method)(), str):
                return text
    return repr(value)


def _write_picture(content: bytes) -> str:
    extension = "jpg" if content.startswith(b"\xff\xd8") else "gif" if content.startswith(b"GIF") else "png"
    with open(path := f"/work/{unused_name(extension)}", "wb") as file:
        file.write(content)
    return os.path.relpath(path)
