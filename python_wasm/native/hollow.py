"""Keeps a package's code from running while it is linked.

componentize-py starts what it has linked, with access to folders of the host. So it is given a hollow twin of each
library: the same imports, exports and data, and functions that do nothing. The real code is put back afterwards, and
first runs in the sandbox.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from ..build.wasm import assemble, code, component
from ..build.wasm.binary import Reader, Unsupported, blob, name, section, sections, unsigned, vector
from ..build.wasm.module import HEADER, Constant, Kind, Module, Section, Signature, parse_module

_RELOCATE = "__wasm_apply_data_relocs"
_DATA_COUNT, _DYLINK_MEMORY = 12, 1
# Any other custom section could tell componentize-py to do more than link.
_KEPT_CUSTOM_SECTIONS = ("dylink.0", "name")
_MAX_DATA_BYTES, _MAX_TABLE_SLOTS, _MAX_ALIGNMENT = 1 << 26, 1 << 18, 16


class Hollowed(NamedTuple):
    library: bytes
    hollow_code: bytes
    real_code: bytes


def hollow(library: bytes, number: int) -> Hollowed:
    """`number` makes its code differ from that of any other hollow library."""
    parts = [(kind, reader.data) for kind, reader in sections(library, HEADER) if _is_kept(kind, reader)]
    starts = [Reader(content).unsigned() for kind, content in parts if kind == Section.START]
    parts = [(kind, content) for kind, content in parts if kind != Section.START]
    module = parse_module(_joined(HEADER, parts))
    if not module.functions:
        raise Unsupported("it has no functions")
    linking = [data for kind, data in parts if kind == Section.CUSTOM and Reader(data).name() == "dylink.0"]
    if len(linking) != 1:
        raise Unsupported("it is not a shared library")
    _require_own_segments(module, linking[0])
    for start in starts:
        _start_with_relocations(module, start)
    mark = f"{0x484F4C4C} {number} drop drop"
    bodies = (
        assemble.body(0, f"{mark} {'unreachable' if item.signature.results else ''}") for item in module.functions
    )
    hollow_code = vector(map(blob, bodies))
    exports = vector(name(key) + bytes([kind]) + unsigned(index) for key, (kind, index) in module.exports.items())
    changed = {int(Section.CODE): hollow_code, int(Section.EXPORT): exports}
    twin = _joined(HEADER, ((kind, changed.get(kind, content)) for kind, content in parts))
    return Hollowed(twin, hollow_code, vector(blob(function.body) for function in module.functions))


def refill(linked: bytes, libraries: Iterable[Hollowed]) -> bytes:
    """The component, with the real code of each library."""
    waiting = {library.hollow_code: library.real_code for library in libraries}

    def refilled(module: bytes) -> bytes:
        parts = [(kind, reader.data) for kind, reader in sections(module, HEADER)]
        return _joined(
            HEADER, ((kind, waiting.pop(data, data) if kind == Section.CODE else data) for kind, data in parts)
        )

    parts = [
        (kind, refilled(reader.data) if kind == component.CORE_MODULE else reader.data)
        for kind, reader in sections(linked, component.HEADER)
    ]
    if waiting:
        raise Unsupported("componentize-py left a library out, or changed its code")
    return _joined(component.HEADER, parts)


def _is_kept(kind: int, reader: Reader) -> bool:
    return reader.name() in _KEPT_CUSTOM_SECTIONS if kind == Section.CUSTOM else kind != _DATA_COUNT


def _joined(header: bytes, parts: Iterable[tuple[int, bytes]]) -> bytes:
    return header + b"".join(section(kind, content) for kind, content in parts)


def _require_own_segments(module: Module, linking: bytes) -> None:
    """Otherwise its data could overwrite that of CPython, which does run while it is linked."""
    reader = Reader(linking)
    reader.name()
    reader.expect(_DYLINK_MEMORY, "the first item of its dylink.0")
    sizes = Reader(reader.blob())
    data_bytes, data_alignment, slots, slot_alignment = (sizes.unsigned() for _ in range(4))
    if data_bytes > _MAX_DATA_BYTES or slots > _MAX_TABLE_SLOTS or max(data_alignment, slot_alignment) > _MAX_ALIGNMENT:
        raise Unsupported(f"it asks for {data_bytes:,} bytes of static data and {slots:,} function pointers")
    while not reader.finished:
        if reader.byte() == _DYLINK_MEMORY:
            raise Unsupported("it states its size twice")
        reader.blob()
    if module.memories or module.tables:
        raise Unsupported("it has a memory or a table of its own")
    bases = {index: (item.module, item.name) for index, item in enumerate(module.imported(Kind.GLOBAL))}

    def lies_within(at: Constant, size: int, base: str, room: int) -> bool:
        return at.base is not None and bases.get(at.base) == ("env", base) and 0 <= at.offset <= room - size

    if not all(lies_within(at, len(data), "__memory_base", data_bytes) for at, data in module.data):
        raise Unsupported("it writes data outside its own")
    if not all(lies_within(at, len(items), "__table_base", slots) for at, items in module.elements):
        raise Unsupported("it writes function pointers outside its own")


def _start_with_relocations(module: Module, start: int) -> None:
    """A start function would run only in componentize-py. The guest itself calls each library's relocations."""
    if _RELOCATE not in module.exports:
        module.exports[_RELOCATE] = (Kind.FUNCTION, start)
        return
    position = module.exports[_RELOCATE][1] - len(module.imported(Kind.FUNCTION))
    if not 0 <= position < len(module.functions) or module.functions[position].signature != Signature(b"", b""):
        raise Unsupported(f"its {_RELOCATE} is not a function of its own")
    function = module.functions[position]
    code.read_locals(reader := Reader(function.body))
    declarations, rest = function.body[: reader.position], function.body[reader.position :]
    function.body = declarations + assemble.instructions(f"call:{start}") + rest
