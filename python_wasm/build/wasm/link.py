"""Resolves each index in each core instance to the one definition, or host import, that it stands for."""

from __future__ import annotations

from dataclasses import dataclass, field

from .binary import Unsupported, pick
from .component import Export, Instance, find
from .module import Constant, Function, Import, Kind, Size

# wit-component breaks import cycles with a shim, whose table of this name a second module fills in later.
SHIM_TABLE = "$imports"


@dataclass(eq=False)
class Variable:
    type: int
    value: int


@dataclass(eq=False)
class Defined:
    function: Function
    scope: Scope


Callee = Defined | Import


@dataclass(eq=False)
class Scope:
    """One instance's index spaces."""

    instance: Instance
    functions: list[Callee] = field(default_factory=list)
    globals: list[Variable] = field(default_factory=list)

    def evaluate(self, constant: Constant) -> int:
        base = 0 if constant.base is None else pick(self.globals, constant.base, "global").value
        return base + constant.offset


class Linked:
    def __init__(self, instances: list[Instance]) -> None:
        self._fillers = [item for item in instances if any(i.name == SHIM_TABLE for i in item.module.imports)]
        real = [item for item in instances if item not in self._fillers and SHIM_TABLE not in item.module.exports]
        self.scopes = {instance: Scope(instance) for instance in real}
        self.memory = _only([size for item in real for size in item.module.memories], "memories")
        self.table = _only([size for item in real for size in item.module.tables], "tables")
        self._own = {
            instance: [Defined(function, scope) for function in instance.module.functions]
            for instance, scope in self.scopes.items()
        }
        for scope in self.scopes.values():
            self._fill(scope)

    def _fill(self, scope: Scope) -> None:
        instance = scope.instance
        scope.functions = [self._function(instance, item) for item in instance.module.imported(Kind.FUNCTION)]
        scope.functions += self._own[instance]
        for item in instance.module.imports:
            if item.kind is Kind.FUNCTION:
                continue
            if (origin := self._origin(instance, item)) is None:
                raise Unsupported(f"{item.module}.{item.name} comes from the host, but is no function")
            index = _exported_index(origin, item.kind)
            if item.kind is Kind.GLOBAL:
                scope.globals.append(pick(self.scopes[origin.instance].globals, index, "global"))
        for definition in instance.module.globals:
            scope.globals.append(Variable(definition.type, scope.evaluate(definition.value)))

    def _function(self, instance: Instance, item: Import) -> Callee:
        for _ in self.scopes:
            if (origin := self._origin(instance, item)) is None:
                return item
            instance, index = origin.instance, _exported_index(origin, Kind.FUNCTION)
            imported = instance.module.imported(Kind.FUNCTION)
            if index >= len(imported):
                return pick(self._own[instance], index - len(imported), "function")
            item = imported[index]
        raise Unsupported(f"{item.name} is re-exported in a circle")

    def _origin(self, instance: Instance, item: Import) -> Export | None:
        if item.module not in instance.arguments:
            raise Unsupported(f"nothing provides {item.module!r}")
        origin = find(instance.arguments[item.module], item.name)
        if origin is not None and origin.instance not in self.scopes:
            origin = self._behind_shim(origin)
        if origin is not None and origin.instance not in self.scopes:
            raise Unsupported(f"{item.name} leads from one shim to another")
        return origin

    def _behind_shim(self, export: Export) -> Export | None:
        for filler in self._fillers:
            source = filler.arguments.get("", {})
            if find(source, SHIM_TABLE) == Export(export.instance, SHIM_TABLE):
                return find(source, export.name)
        raise Unsupported("nothing fills a shim's table")


def _exported_index(export: Export, expected: Kind) -> int:
    kind, index = export.instance.module.exports[export.name]
    if kind is not expected:
        raise Unsupported(f"{export.name} is a {kind.name.lower()}, not a {expected.name.lower()}")
    return index


def _only(sizes: list[Size], what: str) -> Size:
    if len(sizes) != 1:
        raise Unsupported(f"the component has {len(sizes)} {what}, not one")
    return sizes[0]
