"""Rewrites the code for ty, so that what ty infers is true when the code runs.

A checker believes annotations, and takes a list to keep its first items' type. Python does neither. So all that ty
could be wrong about becomes Any. No comment and no import is left, so the code cannot name a file or a setting.
"""

from __future__ import annotations

import ast
from collections.abc import Collection, Mapping

from .program import FUNCTIONS, Program

PRELUDE = """\
from typing import Any as _Any, Any, TypedDict, reveal_type as _reveal
def _any(*values: _Any, **more: _Any) -> _Any: ...
def _new_list(value: _Any) -> list[_Any]: ...
def _new_dict(value: _Any) -> dict[_Any, _Any]: ...
def _new_set(value: _Any) -> set[_Any]: ...
"""
_NEW = {ast.List: "list", ast.Dict: "dict", ast.Set: "set"}


def _call(function: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(function, ast.Load()), list(arguments), [])


class Outline(ast.NodeTransformer):
    """It changes the tree in place."""

    def __init__(self, program: Program, answers: Mapping[ast.AST, str], asked: Collection[ast.AST]) -> None:
        """`answers` has the stub that stands for each tool call. `asked` are the expressions whose types are wanted."""
        self._answers = answers
        self._asked = asked
        self.questions: list[ast.AST] = []
        nodes = program.nodes
        self._shared = {name for node in nodes if isinstance(node, ast.Global | ast.Nonlocal) for name in node.names}
        stores = (node for node in nodes if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store))
        self._stored_keys = {node.slice.value for node in stores if isinstance(node.slice, ast.Constant)}
        self._has_own_gather = any(isinstance(node, FUNCTIONS) and node.name == "gather" for node in nodes)
        self._answers_seen = 0

    def visit(self, node: ast.AST) -> ast.AST:
        seen = self._answers_seen
        new = self._rewritten(node) if isinstance(node, ast.expr) else self._statement(node)
        is_read = isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
        if type(node) in _NEW and is_read and seen == self._answers_seen:
            new = _call(f"_new_{_NEW[type(node)]}", new)  # type: ignore[arg-type]
        if node in self._asked:
            self.questions.append(node)
            # ty shows a pair, whose first half says which question it answers.
            pair = ast.Tuple([ast.Constant(len(self.questions) - 1), new], ast.Load())  # type: ignore[list-item]
            new = ast.Subscript(_call("_reveal", pair), ast.Constant(1), ast.Load())
        return new

    def _statement(self, node: ast.AST) -> ast.AST:
        match node:
            case ast.pattern():
                return node
            case ast.Import(aliases) | ast.ImportFrom(_, aliases):
                names = [alias.asname or alias.name.partition(".")[0] for alias in aliases if alias.name != "*"]
                targets: list[ast.expr] = [ast.Name(name, ast.Store()) for name in names or ["_"]]
                return ast.Assign(targets, _call("_any"), lineno=0)
            case ast.AnnAssign(target, _, value):
                return ast.Assign([target], self.visit(value), lineno=0) if value else ast.Pass()  # type: ignore[arg-type]
            case ast.AugAssign(ast.Name() as target, _, value):
                return ast.Assign([target], _call("_any", self.visit(value)), lineno=0)  # type: ignore[arg-type]
            case ast.FunctionDef(_, args) | ast.AsyncFunctionDef(_, args):
                node.returns = ast.Name("_Any", ast.Load())
                for parameter in filter(
                    None, [*args.posonlyargs, *args.args, args.vararg, *args.kwonlyargs, args.kwarg]
                ):
                    parameter.annotation = node.returns
        return self.generic_visit(node)

    def _rewritten(self, node: ast.expr) -> ast.expr:
        if isinstance(node, ast.Call):
            return self._rewritten_call(node)
        self.generic_visit(node)
        match node:
            case ast.Await(value):
                return value
            case ast.Name(name, ast.Load()) if name in self._shared:
                return _call("_any")
            case ast.Subscript(_, ast.Constant(key), ast.Load()) if key in self._stored_keys:
                return _call("_any", node)
            case ast.Attribute(_, _, ast.Load()) | ast.BinOp(_, ast.BitOr()):
                return _call("_any", node)
        return node

    def _rewritten_call(self, node: ast.Call) -> ast.expr:
        callee = node.func
        node.args = [self.visit(value) for value in node.args]  # type: ignore[misc]
        node.keywords = [self.visit(keyword) for keyword in node.keywords]  # type: ignore[misc]
        if node in self._answers:
            self._answers_seen += 1
            return ast.Call(ast.Name(self._answers[node], ast.Load()), node.args, node.keywords)
        match callee:
            case ast.Attribute(ast.Name("asyncio"), "gather") | ast.Name("gather") if not self._has_own_gather:
                if not node.keywords:
                    return ast.Tuple(node.args, ast.Load())
            case ast.Attribute(_, name) if any(hasattr(kind, name) for kind in (str, list, dict, set)):
                # The methods of built-in types are as ty knows them.
                self.generic_visit(callee)
                return node
        node.func = self.visit(callee)  # type: ignore[assignment]
        return node
