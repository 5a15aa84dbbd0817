"""WebAssembly has no floating-point flags, so numpy never learns of `1.0 / 0`. Code that asks to be stopped is told."""

from __future__ import annotations

import functools
import sys
import warnings
from collections.abc import Callable
from typing import Any

from ..code.failures import NOT_THE_CODES_OWN

_ADVICE = "In the sandbox, numpy raises FloatingPointError only for integers and casts. Check floats with np.isfinite"


def install(configuration: Any) -> None:
    configuration.seterr = _warning(configuration.seterr)
    configuration.errstate.__init__ = _warning(configuration.errstate.__init__)


def _warning(native: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(native)
    def configure(*args: Any, **kwargs: Any) -> Any:
        is_strict = "raise" in args or "raise" in kwargs.values()
        if is_strict and not sys._getframe(1).f_code.co_filename.startswith(NOT_THE_CODES_OWN):
            warnings.warn(_ADVICE, RuntimeWarning, stacklevel=2)
        return native(*args, **kwargs)

    return configure
