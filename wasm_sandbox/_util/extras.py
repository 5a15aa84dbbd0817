from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ..errors import SetupError


class MissingExtra(SetupError, ImportError):
    pass


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """Around the imports that an extra brings."""
    try:
        yield
    except ModuleNotFoundError as error:
        advice = f"Install the extra {extra}: in a clone of wasm-sandbox, pip install '.[{extra}]'"
        raise MissingExtra(f"{error.name} is not installed. {advice}") from error
