"""The addresses of the words that the patched C code reads. They lie past the end of the C stack, and start as 0."""

STEP, OVERFLOW_ERROR, OVERFLOW_MESSAGE, ARRAY_CLASS, INDEX_CLASS, NONE, UFUNC_HOOK = range(1024, 1052, 4)
BUFFER_HOOK, LAST_BUFFER, LAST_BUFFER_FLAGS, WIDE_DTYPE = range(1052, 1068, 4)
# Room for 8 bytes.
WIDE_ITEM = 1072
# The offset of an unused field of a ufunc. While it holds the hook's address, every call goes to the hook.
UFUNC_MARK = 100
# numpy's number for C's `long`, which is `intp` here.
INDEX_TYPE = 7
