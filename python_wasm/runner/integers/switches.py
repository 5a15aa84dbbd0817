"""The addresses of the words that the patched C code reads. They lie past the end of the C stack, and start as 0."""

STEP, OVERFLOW_ERROR, OVERFLOW_MESSAGE, ARRAY_CLASS, INDEX_CLASS, NONE, UFUNC_HOOK = range(1024, 1052, 4)
BUFFER_HOOK, LAST_BUFFER, LAST_BUFFER_FLAGS = range(1052, 1064, 4)
# The offset of an unused field of a ufunc. While it holds the hook's address, every call goes to the hook.
UFUNC_MARK = 100
# numpy's number for C's `long`, which is `intp` here.
INDEX_TYPE = 7
