"""Fuses a component's core instances into one module, which exports its memory and its mutable globals.

Only functions that an export or the table can reach are kept. A global that none of them sets becomes a constant.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from . import code
from .binary import Reader, Unsupported, pick, signed, unsigned
from .component import Instance
from .link import Callee, Defined, Linked, Variable
from .module import Constant, Function, Global, Import, Kind, Module, Signature, load_constant

PAGE_BYTES = 65536
MAX_IMAGE_BYTES = 1 << 28
_CALLS = {code.CALL, code.RETURN_CALL}
_INDIRECT_CALLS = {code.CALL_INDIRECT, code.RETURN_CALL_INDIRECT}
_GLOBALS = {code.GLOBAL_GET, code.GLOBAL_SET}
_BLOCKS = {code.BLOCK, code.LOOP, code.IF}
_WITH_A_REFERENCE = _CALLS | _INDIRECT_CALLS | _GLOBALS | _BLOCKS


class Reference(NamedTuple):
    """An instruction that holds an index into its own module."""

    opcode: int
    start: int
    end: int
    target: Callee | Variable | Signature


def fuse(instances: list[Instance], *, entry: str, exports: Iterable[str], others: Iterable[str] = ()) -> Module:
    """`exports` are taken from the one instance that exports `entry`, and each of `others` from the one that has it."""
    linked = Linked(instances)
    exported = _exported_functions(linked, entry, exports)
    for name in others:
        exported |= _exported_functions(linked, name, [name])
    table = _table(linked)
    references = _reachable([*exported.values(), *table.values()])
    imports = [callee for callee in references if isinstance(callee, Import)]
    defined = [callee for callee in references if isinstance(callee, Defined)]
    writer = _Writer([*imports, *defined], references.values())
    module = Module(imports=imports, tables=[linked.table], memories=[linked.memory])
    module.functions = [writer.function(callee.function, references[callee]) for callee in defined]
    for item in imports:
        assert item.signature is not None
        writer.type_index(item.signature)
    module.types = list(writer.types)
    module.globals = [Global(variable.type, True, Constant(variable.value)) for variable in writer.variables]
    module.exports = {name: (Kind.FUNCTION, writer.functions[callee]) for name, callee in exported.items()}
    module.exports["memory"] = (Kind.MEMORY, 0)
    module.exports |= {f"global{index}": (Kind.GLOBAL, index) for index in writer.variables.values()}
    module.elements = _segments({slot: writer.functions[callee] for slot, callee in table.items()})
    module.data = [(Constant(0), _image(linked))]
    return module


def _exported_functions(linked: Linked, entry: str, names: Iterable[str]) -> dict[str, Callee]:
    scopes = [scope for instance, scope in linked.scopes.items() if entry in instance.module.exports]
    if len(scopes) != 1:
        raise Unsupported(f"{len(scopes)} instances export {entry!r}")
    functions = {}
    for name in names:
        kind, index = scopes[0].instance.module.exports.get(name, (None, 0))
        if kind is not Kind.FUNCTION:
            raise Unsupported(f"no function is exported as {name!r}")
        functions[name] = pick(scopes[0].functions, index, "function")
    return functions


def _table(linked: Linked) -> dict[int, Callee]:
    return {
        slot: pick(scope.functions, index, "function")
        for instance, scope in linked.scopes.items()
        for offset, indexes in instance.module.elements
        for slot, index in enumerate(indexes, scope.evaluate(offset))
    }


def _segments(table: dict[int, int]) -> list[tuple[Constant, list[int]]]:
    segments: list[tuple[Constant, list[int]]] = []
    for slot in sorted(table):
        if slot - 1 not in table:
            segments.append((Constant(slot), []))
        segments[-1][1].append(table[slot])
    return segments


def _image(linked: Linked) -> bytes:
    """All data as one segment: wasmtime copies sparse data into each instance, and maps dense data."""
    size = linked.memory.minimum * PAGE_BYTES
    if size > MAX_IMAGE_BYTES:
        raise Unsupported(f"the memory starts at {size} bytes")
    image = bytearray(size)
    for instance, scope in linked.scopes.items():
        for offset, content in instance.module.data:
            start = scope.evaluate(offset)
            if not 0 <= start <= size - len(content):
                raise Unsupported("a data segment lies outside the memory")
            image[start : start + len(content)] = content
    return bytes(image.rstrip(b"\0"))


def _reachable(roots: list[Callee]) -> dict[Callee, list[Reference]]:
    found: dict[Callee, list[Reference]] = {}
    waiting = roots[::-1]
    while waiting:
        if (callee := waiting.pop()) not in found:
            found[callee] = list(_references(callee)) if isinstance(callee, Defined) else []
            waiting += [item.target for item in found[callee] if isinstance(item.target, Defined | Import)]
    return found


def _references(callee: Defined) -> Iterator[Reference]:
    body, scope = callee.function.body, callee.scope
    types = scope.instance.module.types
    for opcode, start, end in code.instructions(body):
        if opcode not in _WITH_A_REFERENCE:
            continue
        reader = Reader(body, start + 1)
        if opcode in _CALLS:
            yield Reference(opcode, start, end, pick(scope.functions, reader.unsigned(), "function"))
        elif opcode in _GLOBALS:
            yield Reference(opcode, start, end, pick(scope.globals, reader.unsigned(), "global"))
        elif opcode in _INDIRECT_CALLS:
            yield Reference(opcode, start, end, pick(types, reader.unsigned(), "type"))
        elif (block_type := reader.signed()) >= 0:
            yield Reference(opcode, start, end, pick(types, block_type, "type"))


class _Writer:
    """Numbers the fused module's items, and rewrites bodies to those numbers."""

    def __init__(self, functions: list[Callee], references: Iterable[list[Reference]]) -> None:
        self.functions = {callee: index for index, callee in enumerate(functions)}
        self.types: dict[Signature, int] = {}
        self.variables: dict[Variable, int] = {}
        for group in references:
            for opcode, _, _, target in group:
                if opcode == code.GLOBAL_SET and isinstance(target, Variable):
                    self.variables.setdefault(target, len(self.variables))

    def type_index(self, signature: Signature) -> int:
        return self.types.setdefault(signature, len(self.types))

    def function(self, function: Function, references: list[Reference]) -> Function:
        self.type_index(function.signature)
        pieces, position = [], 0
        for opcode, start, end, target in references:
            pieces += [function.body[position:start], self._instruction(opcode, target)]
            position = end
        return Function(function.signature, b"".join(pieces) + function.body[position:], function.name)

    def _instruction(self, opcode: int, target: Callee | Variable | Signature) -> bytes:
        if isinstance(target, Variable):
            if target not in self.variables:
                return load_constant(target.value, target.type)
            immediate = unsigned(self.variables[target])
        elif isinstance(target, Signature):
            index = self.type_index(target)
            immediate = signed(index) if opcode in _BLOCKS else unsigned(index) + b"\0"
        else:
            immediate = unsigned(self.functions[target])
        return bytes([opcode]) + immediate
