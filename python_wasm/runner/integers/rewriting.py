"""Rewrites the code, and its own modules, so that what a library returns passes `handover.py`."""

from __future__ import annotations

import ast
import builtins
import re
import sys
from importlib.machinery import SourceFileLoader
from types import CodeType, ModuleType
from typing import Any

from ..code.failures import NOT_THE_CODES_OWN
from ..code.syntax import hook, located, through
from ..library.missing import IS_SCIENTIFIC
from .handover import TYPE_NAMES

_BRINGS_NUMPY = re.compile("numpy|pandas|scipy|sklearn|matplotlib|seaborn|statsmodels")
# Calls that make no `intp`. Leaving them alone keeps plain Python as fast as it was.
_PLAIN_METHODS = {*dir(list), *dir(dict), *dir(set), *dir(str)} - {"count", "find", "index", "rfind", "rindex"}
_PLAIN_FUNCTIONS = set(vars(builtins))
# What scikit-learn has learnt ends in an underscore. `indices` is that of pandas's groups.
_MAY_HOLD_INDEXES = re.compile(r"[a-z]\w*[a-z]_|indices")
# A pattern cannot hold a call, and an annotation may be read as text.
_LEFT_AS_WRITTEN = {"pattern", "annotation", "returns", "ctx", "op"}


def install() -> None:
    if not IS_SCIENTIFIC:
        return
    native = SourceFileLoader.get_code

    def get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        path = loader.get_filename(name)
        if path.startswith(NOT_THE_CODES_OWN) or not is_needed((source := loader.get_data(path)).decode("latin-1")):
            return native(loader, name)
        try:
            tree = compile(source, path, "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
            assert isinstance(tree, ast.Module)
            rewrite(tree, {})
            return compile(tree, path, "exec", dont_inherit=True)
        except RecursionError:
            return native(loader, name)

    setattr(SourceFileLoader, "get_code", get_code)  # noqa: B010


def is_needed(source: str) -> bool:
    return IS_SCIENTIFIC and ("numpy" in sys.modules or _BRINGS_NUMPY.search(source) is not None)


def rewrite(tree: ast.Module, namespace: dict[str, Any]) -> None:
    nodes = _nodes(tree)
    defined = {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    functions = _PLAIN_FUNCTIONS | defined
    for node in nodes:
        if type(node) is ast.ImportFrom and not node.level and node.module in sys.stdlib_module_names:
            functions.update(name.asname or name.name for name in node.names)
    imported = {
        name.asname or name.name: name.name for node in nodes if type(node) is ast.Import for name in node.names
    }

    def is_standard_module(name: str) -> bool:
        held = namespace.get(name)
        return imported.get(name, held.__name__ if type(held) is ModuleType else "") in sys.stdlib_module_names

    def rewritten(node: Any) -> Any:
        match node:
            case ast.Call(ast.Name("map"), [ast.Name(name), *_]) if name in functions:
                return node
            case ast.Call(ast.Name("map"), [ast.Attribute(_, name), *_]) if name in _PLAIN_METHODS:
                return node
            case ast.Call(ast.Name("map"), [ast.Name() | ast.Attribute(), *_]):
                return through("widened_map", node)
            case ast.Call(ast.Name(name)) if name in functions:
                return node
            case ast.Call(ast.Attribute(ast.Name("self"), name)) if name in defined:
                return node
            case ast.Call(ast.Attribute(_, name)) if name in _PLAIN_METHODS:
                return node
            case ast.Call(ast.Attribute(ast.Name(name))) if is_standard_module(name):
                return node
            case ast.Call(ast.Attribute(_, "fit_predict")):
                # The estimator keeps what this returns.
                return through("widened_copy", node)
            case ast.Call():
                return through("widened", node)
            case ast.Attribute(owner, name, ast.Load()) if name in TYPE_NAMES or _MAY_HOLD_INDEXES.fullmatch(name):
                located(call := ast.Call(hook("wide_attribute"), [owner, ast.Constant(name)], []), node)
                return call
        return node

    # Children first, so that a node that is replaced has its own replaced already.
    for parent in reversed(nodes):
        # A statement's value is dropped.
        if type(parent) is ast.Expr:
            continue
        for field in parent._fields:
            if field in _LEFT_AS_WRITTEN:
                continue
            if type(child := getattr(parent, field, None)) is list:
                child[:] = map(rewritten, child)
            elif type(child) in (ast.Call, ast.Attribute):
                setattr(parent, field, rewritten(child))


def _nodes(tree: ast.AST) -> list[ast.AST]:
    """Parents first. It is much quicker than `ast.walk`, and leaves out what has nothing to rewrite."""
    nodes = [tree]
    for node in nodes:
        for field in node._fields:
            if field not in _LEFT_AS_WRITTEN:
                child = getattr(node, field, None)
                for item in child if type(child) is list else (child,):
                    if isinstance(item, ast.AST) and type(item) not in (ast.Name, ast.Constant):
                        nodes.append(item)
    return nodes
