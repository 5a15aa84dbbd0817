"""A core module as data, with its parser and its encoder."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from .binary import Reader, Unsupported, blob, name, pick, section, sections, signed, unsigned, vector
from .code import END, GLOBAL_GET, I32_ADD, I32_CONST, I64_CONST

HEADER = b"\0asm\x01\0\0\0"
I32, I64, FUNCREF, FUNCTION_TYPE = 0x7F, 0x7E, 0x70, 0x60
FUNCTION_NAMES = 1


class Kind(IntEnum):
    FUNCTION, TABLE, MEMORY, GLOBAL = range(4)


class Section(IntEnum):
    CUSTOM, TYPE, IMPORT, FUNCTION, TABLE, MEMORY, GLOBAL, EXPORT, START, ELEMENT, CODE, DATA = range(12)


class Signature(NamedTuple):
    parameters: bytes
    results: bytes


class Size(NamedTuple):
    minimum: int
    maximum: int | None


class Constant(NamedTuple):
    """`offset`, plus the value of the global `base` if there is one."""

    offset: int
    base: int | None = None


class Import(NamedTuple):
    module: str
    name: str
    kind: Kind
    signature: Signature | None


class Global(NamedTuple):
    type: int
    mutable: bool
    value: Constant


@dataclass
class Function:
    signature: Signature
    body: bytes
    name: str = ""


@dataclass
class Module:
    types: list[Signature] = field(default_factory=list)
    imports: list[Import] = field(default_factory=list)
    functions: list[Function] = field(default_factory=list)
    tables: list[Size] = field(default_factory=list)
    memories: list[Size] = field(default_factory=list)
    globals: list[Global] = field(default_factory=list)
    exports: dict[str, tuple[Kind, int]] = field(default_factory=dict)
    elements: list[tuple[Constant, list[int]]] = field(default_factory=list)
    data: list[tuple[Constant, bytes]] = field(default_factory=list)

    def imported(self, kind: Kind) -> list[Import]:
        return [item for item in self.imports if item.kind is kind]

    def function_named(self, wanted: str) -> Function:
        found = [function for function in self.functions if function.name == wanted]
        if len(found) != 1:
            raise Unsupported(f"{len(found)} functions are named {wanted}")
        return found[0]

    def signature_of(self, index: int) -> Signature | None:
        first = len(self.imports)
        return self.imports[index].signature if index < first else self.functions[index - first].signature

    def index_of(self, name: str) -> int:
        wanted = self.function_named(name)
        return len(self.imports) + next(index for index, item in enumerate(self.functions) if item is wanted)


def parse_module(data: bytes) -> Module:
    module = Module()
    declared: list[int] = []
    bodies: list[bytes] = []
    names: dict[int, str] = {}
    for kind, reader in sections(data, HEADER):
        match kind:
            case Section.CUSTOM:
                if reader.name() == "name":
                    names = function_names(reader)
            case Section.TYPE:
                module.types = reader.whole_vector(read_signature)
            case Section.IMPORT:
                module.imports = reader.whole_vector(lambda item: _import(item, module.types))
            case Section.FUNCTION:
                declared = reader.whole_vector(Reader.unsigned)
            case Section.TABLE:
                module.tables = reader.whole_vector(_table)
            case Section.MEMORY:
                module.memories = reader.whole_vector(_size)
            case Section.GLOBAL:
                module.globals = reader.whole_vector(_global)
            case Section.EXPORT:
                module.exports = dict(reader.whole_vector(read_export))
            case Section.ELEMENT:
                module.elements = reader.whole_vector(_element)
            case Section.CODE:
                bodies = reader.whole_vector(Reader.blob)
            case Section.DATA:
                module.data = reader.whole_vector(_data)
            case _:
                raise Unsupported(f"core section {kind} is not supported")
    if len(declared) != len(bodies):
        raise Unsupported(f"{len(declared)} functions have {len(bodies)} bodies")
    first = len(module.imported(Kind.FUNCTION))
    for index, (type_index, body) in enumerate(zip(declared, bodies, strict=True), first):
        module.functions.append(Function(pick(module.types, type_index, "type"), body, names.get(index, "")))
    return module


def read_kind(reader: Reader) -> Kind:
    return pick(list(Kind), reader.byte(), "kind of import or export")


def read_export(reader: Reader) -> tuple[str, tuple[Kind, int]]:
    return reader.name(), (read_kind(reader), reader.unsigned())


def function_names(reader: Reader) -> dict[int, str]:
    while not reader.finished:
        kind, content = reader.byte(), Reader(reader.blob())
        if kind == FUNCTION_NAMES:
            return dict(content.whole_vector(lambda item: (item.unsigned(), item.name())))
    return {}


def read_signature(reader: Reader) -> Signature:
    reader.expect(FUNCTION_TYPE, "a type's form")
    return Signature(reader.blob(), reader.blob())


def encode_signature(signature: Signature) -> bytes:
    return bytes([FUNCTION_TYPE]) + blob(signature.parameters) + blob(signature.results)


def _import(reader: Reader, types: list[Signature]) -> Import:
    module, item, kind = reader.name(), reader.name(), read_kind(reader)
    if kind is Kind.FUNCTION:
        return Import(module, item, kind, pick(types, reader.unsigned(), "type"))
    if kind is Kind.GLOBAL:
        reader.take(2)
    elif kind is Kind.TABLE:
        _table(reader)
    else:
        _size(reader)
    return Import(module, item, kind, None)


def _size(reader: Reader) -> Size:
    flags = reader.byte()
    if flags > 1:
        raise Unsupported("shared and 64-bit memories and tables are not supported")
    return Size(reader.unsigned(), reader.unsigned() if flags else None)


def _table(reader: Reader) -> Size:
    reader.expect(FUNCREF, "a table's element type")
    return _size(reader)


def _constant(reader: Reader) -> Constant:
    opcode = reader.byte()
    if opcode not in (I32_CONST, I64_CONST, GLOBAL_GET):
        raise Unsupported(f"a constant starts with opcode {opcode:#x}")
    constant = Constant(0, reader.unsigned()) if opcode == GLOBAL_GET else Constant(reader.signed())
    while (opcode := reader.byte()) == I32_CONST:
        constant = Constant(constant.offset + reader.signed(), constant.base)
        reader.expect(I32_ADD, "a constant's operator")
    if opcode != END:
        raise Unsupported(f"a constant holds opcode {opcode:#x}")
    return constant


def _global(reader: Reader) -> Global:
    if (value_type := reader.byte()) not in (I32, I64):
        raise Unsupported(f"a global has type {value_type:#x}")
    return Global(value_type, bool(reader.byte()), _constant(reader))


def _element(reader: Reader) -> tuple[Constant, list[int]]:
    flags = reader.unsigned()
    if flags not in (0, 2) or (flags == 2 and reader.unsigned() != 0):
        raise Unsupported("an element segment is not an active one for table 0")
    offset = _constant(reader)
    if flags == 2:
        reader.expect(0, "an element segment's kind")
    return offset, reader.vector(Reader.unsigned)


def _data(reader: Reader) -> tuple[Constant, bytes]:
    reader.expect(0, "a data segment's mode")
    return _constant(reader), reader.blob()


def encode_module(module: Module) -> bytes:
    """Encodes a linked module: it imports only functions, and no constant refers to a global."""
    type_index = {signature: unsigned(index) for index, signature in enumerate(module.types)}
    imports = [
        name(item.module) + name(item.name) + bytes([item.kind]) + type_index[item.signature]
        for item in module.imports
        if item.signature is not None
    ]
    contents = {
        Section.TYPE: list(map(encode_signature, module.types)),
        Section.IMPORT: imports,
        Section.FUNCTION: [type_index[function.signature] for function in module.functions],
        Section.TABLE: [bytes([FUNCREF]) + _encode_size(size) for size in module.tables],
        Section.MEMORY: [_encode_size(size) for size in module.memories],
        Section.GLOBAL: [
            bytes([item.type, item.mutable]) + _encode_constant(item.value, item.type) for item in module.globals
        ],
        Section.EXPORT: [name(key) + bytes([kind]) + unsigned(index) for key, (kind, index) in module.exports.items()],
        Section.ELEMENT: [b"\0" + _encode_constant(at) + vector(map(unsigned, items)) for at, items in module.elements],
        Section.CODE: [blob(function.body) for function in module.functions],
        Section.DATA: [b"\0" + _encode_constant(at) + blob(content) for at, content in module.data],
    }
    names = vector(unsigned(index) + name(item.name) for index, item in enumerate(module.functions, len(imports)))
    name_section = section(Section.CUSTOM, name("name") + section(FUNCTION_NAMES, names))
    return HEADER + b"".join(section(kind, vector(items)) for kind, items in contents.items()) + name_section


def load_constant(value: int, value_type: int) -> bytes:
    return bytes([I32_CONST if value_type == I32 else I64_CONST]) + signed(value)


def _encode_constant(constant: Constant, value_type: int = I32) -> bytes:
    return load_constant(constant.offset, value_type) + bytes([END])


def _encode_size(size: Size) -> bytes:
    if size.maximum is None:
        return b"\0" + unsigned(size.minimum)
    return b"\1" + unsigned(size.minimum) + unsigned(size.maximum)
