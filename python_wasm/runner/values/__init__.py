"""How values cross the boundary. The host and the guest share this code; docs/values.md has the tables.

Everything travels as strict JSON. A value that JSON lacks is either turned into the nearest thing that it has, or kept
as a tag: an object with one key that starts with `$py.`, such as `{"$py.date": "2024-02-29"}`.
"""

# What a conversion keeps, as bits.
FLOATS, NOT_UTF8, BYTES, NAMED_TUPLES, ALL_ELSE = 1, 2, 4, 8, 16
PLAIN, EXACT = 0, FLOATS | BYTES | NAMED_TUPLES | ALL_ELSE

# What each mode keeps of inputs and answers. "plain" is for guests that know no tags.
MODES = {"plain": PLAIN, "json": FLOATS, "exact": EXACT}
TAG = "$py."
TAG_IN_JSON = b'"$py.'


class NotData(TypeError):
    """A value cannot cross."""


def for_arguments(keep: int) -> int:
    """Only the host knows which parameters take bytes, so the guest keeps them in all."""
    return keep and keep | BYTES
