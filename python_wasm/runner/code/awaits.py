"""Rewrites code so that tool calls which it awaits are not made on the spot, and so can run concurrently.

A helper normally returns its answer. Where the syntax shows that a call's value is only ever awaited, the callee
goes through `deferred`, which swaps a helper for its awaitable twin and leaves anything else alone.
"""

from __future__ import annotations

import ast
import asyncio
from collections import defaultdict
from typing import Any

from .syntax import through

_TAKES_ONE = {"create_task", "ensure_future", "run", "shield", "wait_for"}
_TAKES_A_COLLECTION = {"as_completed", "wait"}
_CONSUMERS = _TAKES_ONE | _TAKES_A_COLLECTION | {"gather"}
_LOOP_METHODS = {"create_task", "run_until_complete"}
_LOOP_MAKERS = {"TaskGroup", "get_event_loop", "get_running_loop", "new_event_loop"}
_SCOPES = (ast.Module, ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)


def defer_awaited_calls(tree: ast.Module, namespace: dict[str, Any]) -> None:
    nodes = list(ast.walk(tree))
    finder = _Finder(nodes, namespace)
    for node in nodes:
        if isinstance(node, ast.Await):
            finder.one(node.value)
        elif isinstance(node, ast.Call):
            finder.arguments_of(node)
    finder.follow_variables()
    for call in finder.calls:
        call.func = through("deferred", call.func)
    for call in finder.maps:
        call.args[0] = through("deferred", call.args[0])
    for node in nodes:
        if isinstance(node, ast.Await):
            node.value = through("awaitable", node.value)


def _makes_loop(value: ast.expr) -> bool:
    match value:
        case ast.Call(ast.Attribute(_, name) | ast.Name(name)):
            return name in _LOOP_MAKERS
    return False


class _Finder:
    def __init__(self, nodes: list[ast.AST], namespace: dict[str, Any]) -> None:
        self.calls: set[ast.Call] = set()
        self.maps: set[ast.Call] = set()
        self._nodes = nodes
        self._modules = {"asyncio"} | {name for name, value in namespace.items() if value is asyncio}
        self._functions = {name: name for name in _CONSUMERS if namespace.get(name) is getattr(asyncio, name)}
        # For each variable, the uses that await it (False) or that await each of its items (True).
        self._awaited: dict[tuple[str, bool], set[ast.AST]] = defaultdict(set)
        self._awaited_values: dict[str, set[ast.AST]] = defaultdict(set)
        self._loops: set[str] = set()
        self._scopes: dict[ast.AST, ast.AST] = {}
        for node in nodes:
            scope = node if isinstance(node, _SCOPES) else self._scopes[node]
            self._scopes |= dict.fromkeys(ast.iter_child_nodes(node), scope)
            match node:
                case ast.Assign([ast.Name(name)], value) | ast.withitem(value, ast.Name(name)) if _makes_loop(value):
                    self._loops.add(name)
            if isinstance(node, ast.Import):
                self._modules |= {alias.asname or alias.name for alias in node.names if alias.name == "asyncio"}
            elif isinstance(node, ast.ImportFrom) and node.module == "asyncio":
                self._functions |= {alias.asname or alias.name: alias.name for alias in node.names}

    def arguments_of(self, call: ast.Call) -> None:
        consumer = self._consumer(call.func)
        if consumer == "gather":
            self._items(call.args)
            if len(call.args) == 1:
                self.each(call.args[0])  # a forgotten `*`, which fails only if the items are awaitable
        elif call.args and consumer in _TAKES_ONE | _LOOP_METHODS:
            self.one(call.args[0])
        elif call.args and consumer in _TAKES_A_COLLECTION:
            self.each(call.args[0])

    def _consumer(self, callee: ast.expr) -> str | None:
        match callee:
            case ast.Name(name):
                return self._functions.get(name)
            case ast.Attribute(ast.Name(module), name) if module in self._modules:
                return name
            case ast.Attribute(owner, name) if name in _LOOP_METHODS:
                return name if _makes_loop(owner) or getattr(owner, "id", None) in self._loops else None
        return None

    def one(self, value: ast.expr) -> None:
        """`value` is awaited."""
        match value:
            case ast.Call():
                self.calls.add(value)
            case ast.IfExp(_, then, otherwise):
                self._items([then, otherwise])
            case ast.Name(name):
                self._awaited[name, False].add(value)

    def each(self, collection: ast.expr) -> None:
        """Each item of `collection` is awaited."""
        match collection:
            case ast.List(items) | ast.Tuple(items) | ast.Set(items):
                self._items(items)
            case ast.ListComp(item) | ast.SetComp(item) | ast.GeneratorExp(item):
                self.one(item)
            case ast.BinOp(left, ast.Add(), right):
                self.each(left)
                self.each(right)
            case ast.Call(ast.Name("map"), [_, _, *_]):
                self.maps.add(collection)
            case ast.Call(ast.Name("list" | "tuple"), [inner]):
                self.each(inner)
            case ast.Call(ast.Attribute(ast.Name(name) as use, "values"), []):
                self._awaited_values[name].add(use)
            case ast.Name(name):
                self._awaited[name, True].add(collection)

    def _items(self, items: list[ast.expr]) -> None:
        for item in items:
            if isinstance(item, ast.Starred):
                self.each(item.value)
            else:
                self.one(item)

    def follow_variables(self) -> None:
        """Covers `tasks = [fetch(u) for u in urls]` followed by `await gather(*tasks)`."""
        reads: dict[str, set[ast.AST]] = defaultdict(set)
        assigned: dict[str, list[ast.expr]] = defaultdict(list)
        added: dict[str, list[ast.expr]] = defaultdict(list)
        blind: set[ast.AST] = set()
        keys_only: set[ast.AST] = set()
        for node in self._nodes:
            match node:
                case ast.Name(name, ast.Load()):
                    reads[name].add(node)
                case ast.Assign([ast.Name(name)], value) | ast.AugAssign(ast.Name(name), ast.Add(), value):
                    assigned[name].append(value)
                case ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
                    assigned[name].append(value)
                case ast.Call(ast.Attribute(ast.Name(name) as use, "append" | "extend" as method), [value]):
                    (added if method == "append" else assigned)[name].append(value)
                    blind.add(use)
                case ast.Call(ast.Name("len"), [use]) | ast.If(use) | ast.IfExp(use) | ast.UnaryOp(ast.Not(), use):
                    blind.add(use)
                case ast.Call(ast.Attribute(use, "keys")) | ast.Call(ast.Name("zip" | "list"), [use, *_]):
                    keys_only.add(use)
        for name, uses in self._awaited_values.items():
            for value in self._beside(uses, assigned[name]) if reads[name] <= uses | blind | keys_only else ():
                if isinstance(value, ast.Dict | ast.DictComp):
                    self._items(value.values if isinstance(value, ast.Dict) else [value.value])
        for (name, is_collection), uses in list(self._awaited.items()):
            if is_collection and reads[name] <= uses | blind:
                self._items(self._beside(uses, added[name]))
                for value in self._beside(uses, assigned[name]):
                    self.each(value)
            elif not is_collection and reads[name] <= uses:
                self._items(self._beside(uses, assigned[name]))

    def _beside(self, uses: set[ast.AST], values: list[ast.expr]) -> list[ast.expr]:
        """A variable of the same name in another function is another variable."""
        scopes = {self._scopes[use] for use in uses}
        return [value for value in values if self._scopes[value] in scopes]
