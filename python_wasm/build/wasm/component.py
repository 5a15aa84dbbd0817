"""Reads from a component its core instances, and what each of their imports is wired to."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from .binary import Reader, Unsupported, pick, sections
from .module import Kind, Module, parse_module, read_export, read_kind

HEADER = b"\0asm\x0d\0\x01\0"
CORE_MODULE, CORE_INSTANCE, ALIAS, CANONICAL = 1, 2, 6, 8
# Custom sections, nested components, instances, types, imports and exports: none adds to a core index space.
COMPONENT_LEVEL_SECTIONS = {0, 4, 5, 7, 10, 11}
LIFT, LOWER, RESOURCE_DROP = 0, 1, 3
UTF8_OPTION, OPTIONS_WITH_AN_INDEX = 0, {3, 4, 5}
CORE_SORT, CORE_INSTANCE_SORT = 0, 0x12
COMPONENT_EXPORT, CORE_EXPORT = 0, 1


@dataclass(eq=False)
class Instance:
    module: Module
    arguments: dict[str, Instance | Bundle]


class Export(NamedTuple):
    instance: Instance
    name: str


# An instance made of loose items. None stands for a function that the component takes from its host.
Bundle = dict[str, Export | None]


def find(source: Instance | Bundle, name: str) -> Export | None:
    if name not in (source.module.exports if isinstance(source, Instance) else source):
        raise Unsupported(f"nothing exports {name!r}")
    return Export(source, name) if isinstance(source, Instance) else source[name]


def read_instances(data: bytes) -> list[Instance]:
    parser = _Parser()
    for kind, reader in sections(data, HEADER):
        if kind == CORE_MODULE:
            parser.modules.append(parse_module(reader.data))
        elif kind == CORE_INSTANCE:
            reader.whole_vector(parser.instance)
        elif kind == ALIAS:
            reader.whole_vector(parser.alias)
        elif kind == CANONICAL:
            reader.whole_vector(parser.canonical)
        elif kind not in COMPONENT_LEVEL_SECTIONS:
            raise Unsupported(f"component section {kind} is not supported")
    return [instance for instance in parser.instances if isinstance(instance, Instance)]


class _Parser:
    def __init__(self) -> None:
        self.modules: list[Module] = []
        self.instances: list[Instance | Bundle] = []
        self.items: dict[Kind, list[Export | None]] = {kind: [] for kind in Kind}

    def instance(self, reader: Reader) -> None:
        form = reader.byte()
        if form == 0:
            module = pick(self.modules, reader.unsigned(), "module")
            self.instances.append(Instance(module, dict(reader.vector(self._argument))))
        elif form == 1:
            exports = reader.vector(read_export)
            self.instances.append({name: pick(self.items[kind], index, "item") for name, (kind, index) in exports})
        else:
            raise Unsupported(f"core instance form {form} is not supported")

    def _argument(self, reader: Reader) -> tuple[str, Instance | Bundle]:
        name = reader.name()
        reader.expect(CORE_INSTANCE_SORT, "an argument's sort")
        return name, pick(self.instances, reader.unsigned(), "instance")

    def alias(self, reader: Reader) -> None:
        if reader.byte() == CORE_SORT:
            kind = read_kind(reader)
            reader.expect(CORE_EXPORT, "a core alias's target")
            self.items[kind].append(find(pick(self.instances, reader.unsigned(), "instance"), reader.name()))
        else:
            reader.expect(COMPONENT_EXPORT, "an alias's target")
            reader.unsigned()
            reader.name()

    def canonical(self, reader: Reader) -> None:
        operation = reader.byte()
        if operation in (LIFT, LOWER):
            reader.expect(0, "a canonical function's sort")
            reader.unsigned()
            reader.vector(_option)
        elif operation != RESOURCE_DROP:
            raise Unsupported(f"canonical built-in {operation:#x} is not supported")
        if operation != LOWER:
            reader.unsigned()  # a type index
        if operation != LIFT:
            self.items[Kind.FUNCTION].append(None)


def _option(reader: Reader) -> None:
    option = reader.byte()
    if option in OPTIONS_WITH_AN_INDEX:
        reader.unsigned()
    elif option != UTF8_OPTION:
        raise Unsupported(f"canonical option {option:#x} is not supported")
