"""Reads what Emscripten calls a side module: a shared library, in the conventions of WebAssembly's `dylink.0`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from ..build.wasm.binary import Reader, Unsupported, pick, sections
from ..build.wasm.module import FUNCREF, HEADER, Kind, Section, Signature, read_export, read_signature

DYLINK, DYLINK_ROOM = "dylink.0", 1
_DYLINK_NEEDED = 2
_DATA_COUNT_SECTION, _TAG_SECTION, _TAG_KIND = 12, 13, 4
_HAS_MAXIMUM, _SHARED = 1, 2


class Room(NamedTuple):
    """What the linker must set aside. The alignments are powers of two."""

    memory_bytes: int
    memory_alignment: int
    table_slots: int
    table_alignment: int


_MOST_ROOM = Room(memory_bytes=64 << 20, memory_alignment=16, table_slots=1 << 20, table_alignment=8)


class Import(NamedTuple):
    module: str
    name: str
    kind: Kind
    # Only a function has one.
    type_index: int = 0


@dataclass
class SideModule:
    """Without its custom sections, and without the tags of its exceptions."""

    room: Room
    types: list[Signature]
    imports: list[Import]
    exports: dict[str, tuple[Kind, int]]
    function_types: list[int]
    bodies: list[bytes]
    start: int | None
    # Every section as it came.
    sections: dict[int, bytes]

    def count_imports(self, kind: Kind) -> int:
        return sum(item.kind is kind for item in self.imports)


def read_side_module(data: bytes) -> SideModule:
    if not data.startswith(HEADER):
        raise Unsupported("it is not a WebAssembly module")
    room, found = None, dict[int, bytes]()
    for kind, reader in sections(data, HEADER):
        if kind == Section.CUSTOM:
            if reader.name() == DYLINK:
                room = _room(reader)
        elif kind in found or kind in (Section.TABLE, Section.MEMORY) or kind > _TAG_SECTION:
            raise Unsupported(f"its section {kind} has no place in a shared library")
        elif kind not in (_DATA_COUNT_SECTION, _TAG_SECTION):
            found[kind] = reader.data
    if room is None:
        raise Unsupported("it is not a shared library")

    def contents(kind: Section) -> Reader:
        return Reader(found.get(kind, b"\0"))

    return SideModule(
        room=room,
        types=contents(Section.TYPE).whole_vector(read_signature),
        imports=[item for item in contents(Section.IMPORT).whole_vector(_import) if item],
        exports=dict(item for item in contents(Section.EXPORT).whole_vector(_export) if item),
        function_types=contents(Section.FUNCTION).whole_vector(Reader.unsigned),
        bodies=contents(Section.CODE).whole_vector(Reader.blob),
        start=contents(Section.START).unsigned() if Section.START in found else None,
        sections=found,
    )


def _room(reader: Reader) -> Room:
    room = Room(0, 0, 0, 0)
    while not reader.finished:
        kind, content = reader.byte(), Reader(reader.blob())
        if kind == DYLINK_ROOM:
            room = Room(*(content.unsigned() for _ in Room._fields))
        elif kind == _DYLINK_NEEDED and (needed := content.vector(Reader.name)):
            raise Unsupported(f"it needs the shared library {needed[0]!r}, which is not built into it")
    for field, asked, most in zip(Room._fields, room, _MOST_ROOM, strict=True):
        if asked > most:
            raise Unsupported(f"it asks for {field} of {asked:,}, and the limit is {most:,}")
    return room


def _import(reader: Reader) -> Import | None:
    module, name, number = reader.name(), reader.name(), reader.byte()
    if number == _TAG_KIND:
        reader.expect(0, "a tag's attribute")
        reader.unsigned()
        return None
    kind = pick(list(Kind), number, "kind of import")
    if kind is Kind.FUNCTION:
        return Import(module, name, kind, reader.unsigned())
    if kind is Kind.GLOBAL:
        reader.take(2)
        return Import(module, name, kind)
    if kind is Kind.TABLE:
        reader.expect(FUNCREF, "a table's element type")
    flags = reader.byte()
    if flags > _HAS_MAXIMUM:
        raise Unsupported(f"it was built for {'threads' if flags & _SHARED else '64 bits'}, which the guest lacks")
    for _ in range(1 + flags):
        reader.unsigned()
    return Import(module, name, kind)


def _export(reader: Reader) -> tuple[str, tuple[Kind, int]] | None:
    start = reader.position
    reader.name()
    if reader.byte() == _TAG_KIND:
        reader.unsigned()
        return None
    reader.position = start
    return read_export(reader)
