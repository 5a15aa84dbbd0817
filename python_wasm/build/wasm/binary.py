"""The format's primitives: LEB128 numbers, names, vectors and sections."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")
MAX_NUMBER_BITS = 70


class Unsupported(Exception):
    """The input is malformed, or uses a feature that the fuser does not handle."""


def pick(items: Sequence[T], index: int, what: str) -> T:
    if not 0 <= index < len(items):
        raise Unsupported(f"there is no {what} {index}")
    return items[index]


class Reader:
    def __init__(self, data: bytes, position: int = 0) -> None:
        self.data = data
        self.position = position

    @property
    def finished(self) -> bool:
        return self.position >= len(self.data)

    def byte(self) -> int:
        if self.position >= len(self.data):
            raise Unsupported("the input ends early")
        self.position += 1
        return self.data[self.position - 1]

    def expect(self, value: int, what: str) -> None:
        if (found := self.byte()) != value:
            raise Unsupported(f"{what} is {found:#x}, not {value:#x}")

    def take(self, size: int) -> bytes:
        if self.position + size > len(self.data):
            raise Unsupported("the input ends early")
        self.position += size
        return self.data[self.position - size : self.position]

    def unsigned(self) -> int:
        value = 0
        for shift in range(0, MAX_NUMBER_BITS, 7):
            byte = self.byte()
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
        raise Unsupported("a number is too long")

    def signed(self) -> int:
        start = self.position
        value = self.unsigned()
        bits = 7 * (self.position - start)
        return value - (1 << bits) if value >> (bits - 1) else value

    def blob(self) -> bytes:
        return self.take(self.unsigned())

    def name(self) -> str:
        try:
            return self.blob().decode()
        except UnicodeDecodeError as error:
            raise Unsupported("a name is not UTF-8") from error

    def vector(self, item: Callable[[Reader], T]) -> list[T]:
        return [item(self) for _ in range(self.unsigned())]

    def whole_vector(self, item: Callable[[Reader], T]) -> list[T]:
        items = self.vector(item)
        if not self.finished:
            raise Unsupported("a section has bytes after its last item")
        return items


def sections(data: bytes, header: bytes) -> Iterator[tuple[int, Reader]]:
    if not data.startswith(header):
        raise Unsupported(f"the header is {data[: len(header)]!r}, not {header!r}")
    reader = Reader(data, len(header))
    while not reader.finished:
        yield reader.byte(), Reader(reader.blob())


def unsigned(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def signed(value: int) -> bytes:
    encoded = bytearray()
    while not -0x40 <= value < 0x40:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value & 0x7F)
    return bytes(encoded)


def blob(data: bytes) -> bytes:
    return unsigned(len(data)) + data


def name(text: str) -> bytes:
    return blob(text.encode())


def vector(items: Iterable[bytes]) -> bytes:
    listed = list(items)
    return unsigned(len(listed)) + b"".join(listed)


def section(kind: int, payload: bytes) -> bytes:
    return bytes([kind]) + blob(payload)
