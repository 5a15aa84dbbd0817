"""Switches the patched C code on, and points numpy's names for integers at the types that they mean natively."""

from __future__ import annotations

from typing import Any

from . import memory, switches

_OVERFLOW = b"An index or a count is past 2**31 - 1, the most that numpy's intp holds in the sandbox"
_INDEX_NAME, _INT32_NAME = b"numpy.intp", b"numpy.int32"


def rename(aliases: Any) -> None:
    """`aliases` is `numpy._core._type_aliases`, which nothing has read yet."""
    types = aliases.allTypes
    index, int32, int64, uint64 = types["intp"], types["intc"], types["int64"], types["uint64"]
    types.update(int32=int32, int_=int64, uint=uint64)
    # "long" stays as it is, since C code writes into arrays of it.
    aliases.sctypeDict.update(int32=int32, int_=int64, uint=uint64, int=int64)
    words = {
        id(index) + memory.NAME: memory.address_of_text(_INDEX_NAME),
        id(int32) + memory.NAME: memory.address_of_text(_INT32_NAME),
        switches.OVERFLOW_ERROR: id(OverflowError),
        switches.OVERFLOW_MESSAGE: memory.address_of_text(_OVERFLOW),
        switches.ARRAY_CLASS: id(aliases.ma.ndarray),
        switches.WIDE_DTYPE: id(aliases.dtype(int64)),
        # Last, since it is the switch.
        switches.STEP: aliases.dtype(int64).num - switches.INDEX_TYPE,
    }
    for address, value in words.items():
        memory.write(address, value)
