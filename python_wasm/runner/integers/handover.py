"""Widens each `intp` that a library hands to the code. The code is rewritten so that its calls' results pass here."""

from __future__ import annotations

import ast
import builtins
import re
import sys
from types import ModuleType
from typing import Any

from ..code.syntax import hook, located, through
from .arithmetic import is_index
from .switches import INDEX_TYPE

_IS_SCIENTIFIC = "_host" in sys.builtin_module_names
_BRINGS_NUMPY = re.compile("numpy|pandas|scipy|sklearn|matplotlib|seaborn|statsmodels")
# Calls that make no `intp`. Leaving them alone keeps plain Python as fast as it was.
_PLAIN_METHODS = {*dir(list), *dir(dict), *dir(set), *dir(str)} - {"count", "find", "index", "rfind", "rindex"}
_PLAIN_FUNCTIONS = set(vars(builtins)) - {"list", "next", "tuple"}
_PLAIN_TYPES = {bool, bytes, float, int, str, type(None)}
_TYPE_NAMES = {"intp": "int64", "long": "int64", "uintp": "uint64", "ulong": "uint64"}
# As scikit-learn names what it has learnt.
_FITTED = re.compile(r"[a-z]\w*[a-z]_")
# A pattern cannot hold a call, and an annotation may be read as text.
_LEFT_AS_WRITTEN = {"pattern", "annotation", "returns", "ctx", "op"}
# A longer container is looked through only if its first item needs widening.
_FEW_ITEMS = 16
_DEEPEST = 3


def is_needed(source: str) -> bool:
    return _IS_SCIENTIFIC and ("numpy" in sys.modules or _BRINGS_NUMPY.search(source) is not None)


def rewrite(tree: ast.Module, namespace: dict[str, Any]) -> None:
    nodes = _nodes(tree)
    functions = _PLAIN_FUNCTIONS | {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    imported = {
        name.asname or name.name: name.name for node in nodes if type(node) is ast.Import for name in node.names
    }

    def is_standard_module(name: str) -> bool:
        held = namespace.get(name)
        return imported.get(name, held.__name__ if type(held) is ModuleType else "") in sys.stdlib_module_names

    def rewritten(node: Any) -> Any:
        match node:
            case ast.Call(ast.Name(name)) if name in functions:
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
            case ast.Attribute(owner, name, ast.Load()) if name in _TYPE_NAMES or _FITTED.fullmatch(name):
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


def wide_attribute(owner: Any, name: str) -> Any:
    value = getattr(owner, name)
    if (numpy := sys.modules.get("numpy")) is None:
        return value
    if owner is numpy:
        return getattr(numpy, _TYPE_NAMES.get(name, name))
    if not is_index(value):
        return value
    if name not in getattr(owner, "__dict__", ()):
        return _widened(value, sys.getrefcount(value) > 1, 1, 0)
    vars(owner)[name] = value = value.astype(numpy.int64)
    return value


def widened(value: Any) -> Any:
    if type(value) in _PLAIN_TYPES or "numpy" not in sys.modules:
        return value
    return _widened(value, sys.getrefcount(value) > 1, 1, _DEEPEST)


def widened_copy(value: Any) -> Any:
    return _widened(value, False, 1, 0) if "numpy" in sys.modules else value


def _widened(value: Any, is_shared: bool, siblings: int, depth: int) -> Any:
    """What others hold too is left as it is: a copy would lose the writes that are meant for it."""
    numpy, pandas = sys.modules["numpy"], sys.modules.get("pandas")
    if type(value) is numpy.intp:
        return numpy.int64(value)
    if isinstance(value, numpy.dtype):
        return numpy.dtype(numpy.int64) if value.num == INDEX_TYPE else value
    if isinstance(value, numpy.ndarray):
        if value.dtype.num != INDEX_TYPE:
            return value
        # Each of `nonzero`'s arrays is a view of one that nobody else holds.
        is_shared = is_shared or (value.base is not None and sys.getrefcount(value.base) > siblings + 1)
        return value if is_shared and value.flags.writeable else value.astype(numpy.int64)
    if is_shared:
        return value
    if isinstance(value, tuple | list | dict):
        return _with_wide_items(value, depth - 1) if depth else value
    if pandas is not None and isinstance(value, pandas.Series | pandas.Index):
        return value.astype("int64") if getattr(value.dtype, "num", None) == INDEX_TYPE else value
    if pandas is not None and isinstance(value, pandas.DataFrame):
        for block in [block for block in value._mgr.blocks if is_index(block.values)]:
            value.isetitem(block.mgr_locs.as_array.tolist(), block.values.T.astype(numpy.int64))
    return value


def _with_wide_items(container: Any, depth: int) -> Any:
    changed = {}
    # As the built-in type, since a subclass may give `[]` another meaning.
    kind: Any = next(kind for kind in (tuple, list, dict) if isinstance(container, kind))
    size = kind.__len__(container)
    for key in dict.keys(container) if kind is dict else range(size):
        item = kind.__getitem__(container, key)
        if type(item) not in _PLAIN_TYPES:
            wide = _widened(item, sys.getrefcount(item) > 2, size, depth)
            if wide is not item:
                changed[key] = wide
        if not changed and size > _FEW_ITEMS:
            break
    if not changed:
        return container
    if kind is not tuple:
        for key, wide in changed.items():
            kind.__setitem__(container, key, wide)
        return container
    rebuilt = tuple.__new__(type(container), [changed.get(place, item) for place, item in enumerate(container)])
    # scipy's results have more fields than items.
    if hasattr(container, "__dict__"):
        vars(rebuilt).update(vars(container))
    return rebuilt
