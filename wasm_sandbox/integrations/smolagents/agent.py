"""What smolagents keeps from an executor: the agent that uses it, and a way to show the model an image."""

from __future__ import annotations

import inspect
import io
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import PIL.Image
from smolagents import CodeAgent

from ..code import File

_MAX_PIXELS = 4096 * 4096


def calling_agent(executor: object) -> Any:
    """An agent passes its settings only to an executor that it makes itself. None if no agent is calling."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        caller = frame.f_locals.get("self") if frame.f_code.co_name == "run" else None
        if isinstance(caller, CodeAgent) and caller.python_executor is executor:
            return caller
    return None


def as_pictures(images: Iterable[File]) -> Iterator[PIL.Image.Image]:
    """The code wrote them, so one may be damaged, or small in bytes and huge in pixels."""
    for image in images:
        with suppress(Exception):
            picture = PIL.Image.open(io.BytesIO(image.content), formats=("PNG", "JPEG", "GIF", "WEBP"))
            if picture.width * picture.height <= _MAX_PIXELS:
                yield picture.convert("RGBA" if picture.has_transparency_data else "RGB")
