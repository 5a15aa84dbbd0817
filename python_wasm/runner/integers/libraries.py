"""What is done to modules as they are imported. Most of it serves C code that mixes up `long`, `intp` and int32."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

from . import arithmetic, buffers, memory, names, switches, ufunc_methods

_Function = Callable[..., Any]


def _set_up_numpy(numpy: Any) -> None:
    arithmetic.install(numpy)
    ufunc_methods.install(numpy)
    buffers.install()


def _retyped(value: Any, old: str, new: str) -> Any:
    """The same memory, if it is an array of the old type."""
    numpy = sys.modules["numpy"]
    is_old = isinstance(value, numpy.ndarray) and value.dtype.type is getattr(numpy, old)
    return value.view(getattr(numpy, new)) if is_old else value


def _taking_int32(native: _Function) -> _Function:
    """It checks for C's `long`."""
    return lambda *args, **kwargs: native(*[_retyped(item, "int32", "intp") for item in args], **kwargs)


def _giving_int32(native: _Function) -> _Function:
    return lambda *args: tuple(_retyped(item, "intp", "int32") for item in native(*args))


def _taking_wide_peaks(native: _Function) -> _Function:
    def convert(peaks: Any) -> Any:
        numpy = sys.modules["numpy"]
        peaks = numpy.asarray(peaks)
        return native(peaks.astype(numpy.intp) if peaks.dtype == numpy.int64 else peaks)

    return convert


def _with_narrow_default(native: _Function) -> _Function:
    """It fills an array of `dtype=int` with indexes, as C's `long`."""

    @functools.wraps(native)
    def call(*args: Any, **kwargs: Any) -> Any:
        step = memory.read(switches.STEP)
        memory.write(switches.STEP, 0)
        try:
            drawn = native(*args, **kwargs)
        finally:
            memory.write(switches.STEP, step)
        return drawn.astype(int)

    return call


def _widen_splits(module: Any) -> None:
    """A loop takes them from a generator, so they pass no call of the code."""

    def widening(native: _Function) -> _Function:
        @functools.wraps(native)
        def split(*args: Any, **kwargs: Any) -> Any:
            pairs = native(*args, **kwargs)
            return (
                tuple(rows.astype("int64") if arithmetic.is_index(rows) else rows for rows in pair) for pair in pairs
            )

        return split

    for kind in vars(module).values():
        if isinstance(kind, type) and "split" in vars(kind):
            setattr(kind, "split", widening(vars(kind)["split"]))  # noqa: B010


def _mark_tree_indexes(module: Any) -> None:
    """Cython calls them int32. They stay views, since code prunes a tree by writing to them."""

    def as_index(native: Any) -> property:
        return property(lambda tree: _retyped(native.__get__(tree), "int32", "intp"))

    fields = ("children_left", "children_right", "feature", "n_node_samples")
    memory.replace_members(module.Tree, {name: as_index(vars(module.Tree)[name]) for name in fields})


def _teach_schur_int64(module: Any) -> None:
    for table in (module._array_kind, module._array_precision):
        table["q"] = table["l"]


def _wrapping(wrap: Callable[[_Function], _Function], *functions: str) -> Callable[[Any], None]:
    def adapt(module: Any) -> None:
        for name in functions:
            setattr(module, name, wrap(getattr(module, name)))

    return adapt


AFTER_IMPORT: dict[str, Callable[[Any], object]] = {
    "numpy._core._type_aliases": names.rename,
    "numpy": _set_up_numpy,
    "scipy.integrate._vode": _wrapping(lambda native: staticmethod(_taking_int32(native)), "dvode", "zvode"),
    "scipy.linalg._batched_linalg": _wrapping(_giving_int32, "_lu", "_qr"),
    # These know int64 only by the letter of C's `long`. The second would compute in single precision.
    "scipy.linalg._decomp_schur": _teach_schur_int64,
    "scipy.linalg._decomp_qz": lambda module: module._double_precision.append("q"),
    "scipy.optimize._lbfgsb": _wrapping(_taking_int32, "setulb"),
    "scipy.optimize._slsqplib": _wrapping(_taking_int32, "slsqp"),
    "scipy.signal._peak_finding": _wrapping(_taking_wide_peaks, "_arg_peaks_as_expected"),
    **dict.fromkeys(
        ("scipy.special._ufuncs", "scipy.special._special_ufuncs", "scipy.special._gufuncs"),
        arithmetic.watch_ufuncs_of_long,
    ),
    "sklearn.model_selection._split": _widen_splits,
    "sklearn.tree._tree": _mark_tree_indexes,
    "sklearn.utils._random": _wrapping(_with_narrow_default, "sample_without_replacement"),
}
