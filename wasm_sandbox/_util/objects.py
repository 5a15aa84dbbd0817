"""Two ways to spend less on objects that are made for every run or every call."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")
_new, _set = object.__new__, object.__setattr__


def assemble(kind: type[T], fields: dict[str, Any]) -> T:
    """A frozen dataclass from all of its fields, unchecked. Its own constructor takes several times as long."""
    made = _new(kind)
    _set(made, "__dict__", fields)
    return made


class lazy(Generic[T]):
    """An attribute that is made when it is first read.

    Python 3.11's `cached_property` has one lock for all instances, so one run would hold up the others.
    """

    def __init__(self, make: Callable[[Any], T]) -> None:
        self._make = make
        self.__doc__ = make.__doc__

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        made: T = instance.__dict__.setdefault(self._name, self._make(instance))
        return made
