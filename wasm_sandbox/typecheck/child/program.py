"""The code's syntax tree, and the facts about it that every rule needs."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from .findings import DYNAMIC_ATTRIBUTES, DYNAMIC_MODULES, DYNAMIC_NAMES

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_RUN_LATER = (*FUNCTIONS, ast.Lambda, ast.GeneratorExp)
_BRANCHES = (ast.If, ast.IfExp, ast.While, ast.BoolOp, ast.Match, ast.ExceptHandler, ast.Assert, ast.comprehension)
# Since Python 3.14 these are not evaluated.
_LAZY_FIELDS = ("annotation", "returns", "type_params")
# A test that uses one of these asks where the code runs.
_ABOUT_THE_PLATFORM = {"TYPE_CHECKING", "version_info", "version", "platform", "PY2", "PY3", "hasattr", "getattr"}
_CATCH_ALL = {"Exception", "BaseException"}


class Place(NamedTuple):
    # The top-level statement that the node is in.
    statement: int
    is_conditional: bool = False
    runs_later: bool = False
    is_in_unused_function: bool = False
    caught: frozenset[str] = frozenset()


def words_in(node: ast.AST) -> set[str]:
    parts = ast.walk(node)
    return {part.id if isinstance(part, ast.Name) else getattr(part, "attr", "") for part in parts} - {""}


def _bound_by(node: ast.AST) -> list[str]:
    match node:
        case ast.Name(name, ast.Store() | ast.Del()) | ast.arg(name):
            return [name]
        case ast.Import(aliases):
            return [alias.asname or alias.name.partition(".")[0] for alias in aliases]
        case ast.ImportFrom(_, aliases):
            return [alias.asname or alias.name for alias in aliases]
        case ast.Global(names) | ast.Nonlocal(names):
            return names
        case ast.MatchMapping(rest=str(name)):
            return [name]
        case ast.alias():
            return []
    # A function, a class, a handler, a pattern or a type parameter.
    return [own] if isinstance(own := getattr(node, "name", None), str) else []


def _is_dynamic(node: ast.AST) -> bool:
    match node:
        case ast.Name(name):
            return name in DYNAMIC_NAMES
        case ast.Attribute(_, name):
            return name in DYNAMIC_ATTRIBUTES
        case ast.Import(aliases):
            return any(alias.name in DYNAMIC_MODULES for alias in aliases)
        case ast.ImportFrom(module, aliases) if module != "tools":
            risky = {"*", *DYNAMIC_MODULES, *DYNAMIC_ATTRIBUTES}
            return module in DYNAMIC_MODULES or any(alias.name in risky for alias in aliases)
    return False


def _caught_by(handler: ast.ExceptHandler) -> set[str]:
    return words_in(handler.type) if handler.type else _CATCH_ALL


class Program:
    def __init__(self, tree: ast.Module, task: dict[str, Any]) -> None:
        self.tree = tree
        self.task = task
        # Each tool's name, by its name in the code.
        self.helpers: dict[str, str] = task["helpers"]
        self.nodes = list(ast.walk(tree))
        self.is_dynamic = any(map(_is_dynamic, self.nodes))
        self.words = words_in(tree)
        constants = (node.value for node in self.nodes if isinstance(node, ast.Constant))
        self.texts = Counter(value for value in constants if isinstance(value, str))
        # For each name that the code binds in any scope, the first statement that could see the new value.
        self.bound: dict[str, int] = {}
        # What the code has imported from `tools`, by its new name. The module itself is "".
        self.imported: dict[str, str] = {}
        for number, statement in enumerate(tree.body):
            self._note_bindings(number, statement)
        self._note_handlers()
        # Only the nodes that could run.
        self.places: dict[ast.AST, Place] = {}
        waiting: list[tuple[ast.AST, Place]] = [(node, Place(n)) for n, node in enumerate(_until_exit(tree.body))]
        while waiting:
            node, place = waiting.pop()
            self.places[node] = place
            waiting += self._children(node, place)

    def _note_bindings(self, number: int, statement: ast.stmt) -> None:
        # In `search = search("a")`, the call comes first.
        last = statement.targets if isinstance(statement, ast.Assign) else []
        for node in ast.walk(statement):
            names = _bound_by(node)
            if isinstance(node, ast.ImportFrom) and node.module == "tools":
                names = [name for alias in node.names for name in self._note_import(alias, alias.name)]
            elif isinstance(node, ast.Import) and [alias.name for alias in node.names] == ["tools"]:
                names = self._note_import(node.names[0], "")
            for name in names:
                self.bound.setdefault(name, number + (node in last))

    def _note_import(self, alias: ast.alias, member: str) -> list[str]:
        """Gives the name if it now has two meanings."""
        name = alias.asname or alias.name
        is_other_tool = name in self.helpers and name != member
        return [name] if self.imported.setdefault(name, member) != member or is_other_tool else []

    def _note_handlers(self) -> None:
        handlers = [node for node in self.nodes if isinstance(node, ast.ExceptHandler)]
        self._caught_somewhere = {name for handler in handlers for name in _caught_by(handler)}
        # As in `suppress(KeyError)`, `errors = (KeyError,)` or `gather(..., return_exceptions=True)`.
        plain = {part for handler in handlers if handler.type for part in ast.walk(handler.type)}
        plain |= {node.func for node in self.nodes if isinstance(node, ast.Call)}
        plain |= {base for node in self.nodes if isinstance(node, ast.ClassDef) for base in node.bases}
        self._expected = {node.id for node in self.nodes if isinstance(node, ast.Name) and node not in plain}
        if any(isinstance(node, ast.keyword) and node.arg == "return_exceptions" for node in self.nodes):
            self._expected.add("ToolError")
        if any(isinstance(node, FUNCTIONS) and node.name in ("__exit__", "__aexit__") for node in self.nodes):
            self._expected |= _CATCH_ALL

    def _children(self, node: ast.AST, place: Place) -> Iterator[tuple[ast.AST, Place]]:
        if type(node).__name__ == "TypeAlias":
            return
        if isinstance(node, _RUN_LATER):
            is_unused = isinstance(node, FUNCTIONS) and node.name not in self.words and not node.decorator_list
            place = place._replace(runs_later=True, is_in_unused_function=place.is_in_unused_function or is_unused)
        for field, value in ast.iter_fields(node):
            if field in _LAZY_FIELDS or _is_ruled_out(node, field):
                continue
            inner = place
            if isinstance(node, (*_BRANCHES, ast.ListComp, ast.SetComp, ast.DictComp, ast.For, ast.AsyncFor)):
                inner = place if field in ("test", "iter", "generators") else place._replace(is_conditional=True)
            elif isinstance(node, ast.Try | ast.TryStar) and field == "body":
                inner = place._replace(caught=place.caught.union(*map(_caught_by, node.handlers)))
            elif isinstance(node, ast.Try | ast.TryStar) and field == "orelse":
                inner = place._replace(is_conditional=True)
            children = _until_exit(value) if isinstance(value, list) else [value]
            yield from ((child, inner) for child in children if isinstance(child, ast.AST))

    def would_fail(self, node: ast.AST, *errors: str) -> bool:
        """False if the node cannot run, or the code is ready for one of these errors from it."""
        if (place := self.places.get(node)) is None:
            return False
        caught = self._caught_somewhere if place.runs_later else place.caught
        return all(name not in caught and name not in self._expected for name in (*errors, *_CATCH_ALL))

    def is_for_a_later_run(self, node: ast.AST) -> bool:
        """A session's later run may have other tools."""
        return bool(self.task["in_session"]) and self.places[node].is_in_unused_function

    def is_untouched(self, node: ast.Name) -> bool:
        """Whether the name still has the meaning that the sandbox, or an import from `tools`, gave it."""
        if self.is_dynamic or node.id in self.task["inputs"]:
            return False
        if node.id not in self.bound:
            return True
        place = self.places.get(node)
        return place is not None and not place.runs_later and place.statement < self.bound[node.id]


def _until_exit(block: list[Any]) -> Iterator[Any]:
    for item in block:
        yield item
        match item:
            case ast.Return() | ast.Raise() | ast.Continue() | ast.Break():
                return
            case ast.Expr(ast.Call(ast.Name("exit" | "quit") | ast.Attribute(ast.Name("sys"), "exit"))):
                return


def _is_ruled_out(node: ast.AST, field: str) -> bool:
    if isinstance(node, ast.BoolOp):
        return bool(words_in(node.values[0]) & _ABOUT_THE_PLATFORM)
    if not isinstance(node, ast.If | ast.IfExp | ast.While) or field == "test":
        return False
    if isinstance(node.test, ast.Constant):
        return bool(node.test.value) != (field == "body")
    return bool(words_in(node.test) & _ABOUT_THE_PLATFORM)
