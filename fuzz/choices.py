"""Reads a fuzzer's bytes as a series of choices. Past the end each choice is the first, so any bytes are a case."""

import random


class NoCase(Exception):
    """A target raises this for an input that does not reach its oracle. It is no finding, and is not counted."""


class Choices:
    """`while choices:` goes on until the bytes are used up."""

    __slots__ = ("_at", "_data", "_size")

    def __init__(self, data):
        self._data, self._size, self._at = data, len(data), 0

    def __bool__(self):
        return self._at < self._size

    def byte(self):
        at = self._at
        self._at = at + 1
        return self._data[at] if at < self._size else 0

    def flag(self):
        return bool(self.byte() & 1)

    def one_in(self, times):
        """True for about one byte in `times`, and never past the end."""
        return self.byte() % times == times - 1

    def below(self, bound):
        if bound <= 256:
            return self.byte() % bound
        return int.from_bytes(self.take(((bound - 1).bit_length() + 7) // 8), "little") % bound

    def pick(self, options):
        """One of a sequence of at most 256."""
        at = self._at
        self._at = at + 1
        return options[self._data[at] % len(options) if at < self._size else 0]

    def take(self, size):
        """The next `size` bytes, or as many as are left."""
        at = self._at
        self._at = at + size
        return self._data[at : at + size]

    def chunk(self, longest=255):
        """Bytes of a chosen length."""
        return self.take(self.below(longest + 1))

    def rest(self):
        return self.take(self._size)


def random_inputs(count, size):
    """Seeds for a target that makes sense of any bytes. They are the same each time."""
    source = random.Random(size)
    return [source.randbytes(source.randint(size // 4, size)) for _ in range(count)]
