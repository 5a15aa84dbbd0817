"""`einsum`, and methods such as `np.multiply.outer`, do not pass the hook of `arithmetic.py`. They get 64 bits here."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

from ..code.failures import LIBRARY
from . import memory
from .arithmetic import is_index

_Function = Callable[..., Any]


def install(numpy: Any) -> None:
    wrappers = {"outer": _on_wide_operands, "at": _at}
    wrappers |= dict.fromkeys(("reduce", "accumulate", "reduceat"), _on_wide_operands_of_the_code)
    memory.replace_members(numpy.ufunc, {name: wrap(vars(numpy.ufunc)[name]) for name, wrap in wrappers.items()})
    einsum = numpy._core.einsumfunc
    # With `optimize`, it may also sum or multiply, which have 64 bits already.
    einsum.c_einsum = _on_wide_operands(einsum.c_einsum)


def _wide(operands: tuple[Any, ...]) -> list[Any]:
    return [item.astype("int64") if is_index(item) else item for item in operands]


def _on_wide_operands(native: _Function) -> _Function:
    @functools.wraps(native)
    def call(*operands: Any, **options: Any) -> Any:
        return native(*_wide(operands), **options)

    return call


def _on_wide_operands_of_the_code(native: _Function) -> _Function:
    """A library takes the least or the most of its indexes this way, and its C code needs `intp` back."""

    @functools.wraps(native)
    def call(ufunc: Any, /, *arguments: Any, **options: Any) -> Any:
        if arguments and is_index(arguments[0]) and not sys._getframe(1).f_code.co_filename.startswith(LIBRARY):
            return native(ufunc, arguments[0].astype("int64"), *arguments[1:], **options)
        return native(ufunc, *arguments, **options)

    return call


def _at(native: _Function) -> _Function:
    @functools.wraps(native)
    def at(ufunc: Any, target: Any, /, *arguments: Any) -> None:
        if not is_index(target):
            native(ufunc, target, *arguments)
            return
        native(ufunc, wide := target.astype("int64"), *arguments)
        # This fails for a value that does not fit.
        target[...] = wide

    return at
