"""Gives numpy the integers that it has on a 64-bit machine, though the guest's addresses have 32 bits.

The default integer becomes int64. But `intp`, the type of indexes and counts, must stay as narrow as the C code that
reads it. So it is told apart from int32 (`names.py`), arithmetic on it is done in 64 bits (`arithmetic.py`), and the
code gets it widened (`rewriting.py`, `handover.py`). A value that does not fit it is an error. `buffers.py` and
`libraries.py` serve C code that takes `intp` and int64 for one type. `python_wasm/science` patches the C code.
"""
