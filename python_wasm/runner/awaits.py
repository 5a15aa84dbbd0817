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
        for node in nodes:
            if isinstance(node, ast.Import):
                self._modules |= {alias.asname or alias.name for alias in node.names if alias.name == "asyncio"}
            elif isinstance(node, ast.ImportFrom) and node.module == "asyncio":
                self._functions |= {alias.asname or alias.name: alias.name for alias in node.names}

    def arguments_of(self, call: ast.Call) -> None:
        consumer = self._consumer(call.func)
        if consumer == "gather":
            self._items(call.args)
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
            case ast.Attribute(_, name) if name in _LOOP_METHODS:
                return name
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
                case ast.Call(ast.Name("len"), [ast.Name() as use]):
                    blind.add(use)
                case ast.Call(ast.Attribute(use, "keys")) | ast.Call(ast.Name("zip" | "list"), [use, *_]):
                    keys_only.add(use)
        for name, uses in self._awaited_values.items():
            for value in assigned[name] if reads[name] <= uses | blind | keys_only else ():
                if isinstance(value, ast.Dict | ast.DictComp):
                    self._items(value.values if isinstance(value, ast.Dict) else [value.value])
        for (name, is_collection), uses in list(self._awaited.items()):
            if is_collection and reads[name] <= uses | blind:
                self._items(added[name])
                for value in assigned[name]:
                    self.each(value)
            elif not is_collection and reads[name] <= uses:
                self._items(assigned[name])
