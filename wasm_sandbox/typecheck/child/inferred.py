"""What takes types to see: a key that an answer lacks, and a wrong argument that is not written out."""

from __future__ import annotations

import ast
import builtins
import sys
from collections import Counter
from collections.abc import Iterator

from .answers import PREFIX, AnswerTypes
from .calls import Call, with_lone_argument, wrong_arguments
from .findings import Finding, listed, suggestion
from .outline import PRELUDE, Outline
from .program import Program, words_in
from .ty import reveal
from .values import KINDS

_ADDING_METHODS = {"append", "extend", "insert", "add", "update", "setdefault", "__setitem__", "setitem"}
_WRITTEN_OUT = (ast.Constant, ast.JoinedStr, ast.Starred)


def wrong_by_inference(program: Program, calls: list[Call]) -> list[Finding]:
    types, stubs, answers = AnswerTypes(), {}, dict[ast.AST, str]()
    for call in calls:
        if call.tool is not None:
            answers[call.node] = stub = f"_tool_{call.tool['helper']}"
            stubs[stub] = types.name(call.tool, call.tool["returns"])
    reads = _reads(program) if any(keys for _, keys in types.classes.values()) else []
    arguments = [node for call in calls if call.tool for node in _unwritten_arguments(call)]
    merges = (node for node in program.nodes if isinstance(node, ast.AugAssign) and isinstance(node.op, ast.BitOr))
    if not (reads or arguments) or any(merges):
        return []

    changed, handed = list(_changed_containers(program)), list(_handed_to_packages(program))
    asked: set[ast.AST] = {*arguments, *changed, *handed, *(owner for _, owner, _ in reads)}
    inferred = _infer(program, types, stubs, answers, asked)
    # The types no longer hold if the code, or a package, could put something else into a typed value.
    if any(PREFIX in ast.unparse(inferred[node]) for node in handed if node in inferred):
        return []
    if not all(_holds_anything(inferred[node]) for node in changed if node in inferred):
        return []
    kinds: dict[ast.AST, frozenset[str]] = {
        node: found for node in arguments if node in inferred and (found := _kinds(inferred[node]))
    }
    findings = [finding for read in reads for finding in _wrong_read(types, *read, inferred.get(read[1]))]
    for call in calls:
        known = list(wrong_arguments(program, call, {}))
        findings += [
            new for new in wrong_arguments(program, with_lone_argument(call, kinds), kinds) if new not in known
        ]
    # A function of an earlier run could take a tool's or a builtin's name, or change what it is given.
    read_names = {node.id for node in program.nodes if isinstance(node, ast.Name)}
    outer = sorted((read_names - program.bound.keys()) | {call.through for call in calls})
    return [finding._replace(unless_code=outer) for finding in findings]


def _infer(
    program: Program, types: AnswerTypes, stubs: dict[str, str], answers: dict[ast.AST, str], asked: set[ast.AST]
) -> dict[ast.AST, ast.expr]:
    from copy import deepcopy

    # The outline changes the tree that it is given.
    copies: dict[int, ast.AST] = {}
    tree = deepcopy(program.tree, copies)
    originals = {copies[id(node)]: node for node in asked}
    outline = Outline(program, {copies[id(node)]: stub for node, stub in answers.items()}, originals)
    lines = [PRELUDE, *types.declarations]
    lines += [f"def {stub}(*values: _Any, **more: _Any) -> {returns!r}: ..." for stub, returns in stubs.items()]
    # Where the code does not surely bind a name, it may be an input or an earlier run's.
    inputs = {name: kind for name, kind in program.task["inputs"].items() if name in program.words}
    lines += [f"def _input_{name}() -> {kind!r}: ..." for name, kind in inputs.items()]
    names = {node.id for node in program.nodes if isinstance(node, ast.Name)}
    names -= set(dir(builtins)) - program.bound.keys() - program.helpers.keys() - program.task["inputs"].keys()
    body = [f"{name} = {f'_input_{name}' if name in inputs else '_any'}()" for name in sorted(names)]
    body.append(ast.unparse(outline.visit(tree)))
    # In a function, `return` and `await` are legal, and the code's names cannot change what the stubs mean.
    lines += ["async def _main():", *(f" {line}" for line in "\n".join(body).split("\n"))]
    # ty would guess its way past a syntax error.
    ast.parse(source := "\n".join(lines))
    revealed = reveal(program.task["ty"], source)
    return {originals[node]: revealed[n] for n, node in enumerate(outline.questions) if n in revealed}


def _unwritten_arguments(call: Call) -> Iterator[ast.expr]:
    lone = call.node.args if len(call.node.args) == 1 and not call.arguments else []
    waiting = [*call.arguments.values(), *lone]
    while waiting:
        match waiting.pop():
            case ast.List(items) | ast.Tuple(items) | ast.Dict(_, items):
                waiting += items
            case node if hasattr(node, "lineno") and not isinstance(node, _WRITTEN_OUT):
                yield node


def _reads(program: Program) -> list[tuple[ast.expr, ast.expr, str]]:
    """Each `owner["key"]` and `owner.key` that would fail if the owner were an answer without that key."""
    keyed, found = [], list[tuple[ast.expr, ast.expr, str]]()
    looks_first = bool(program.words & {"hasattr", "getattr", "isinstance", "type"})
    for node in program.places:
        match node:
            case ast.Subscript(owner, ast.Constant(str(key)), ast.Load()):
                keyed.append((node, owner, key))
            case ast.Attribute(owner, key, ast.Load()) if not hasattr(dict, key) and not looks_first:
                is_module = isinstance(owner, ast.Name) and owner.id in ("tools", "asyncio")
                if not is_module and program.would_fail(node, "AttributeError"):
                    found.append((node, owner, key))
    # A key that the code also names in another way may be one that it adds, or tests for.
    only_read = Counter(key for _, _, key in keyed)
    for node, owner, key in keyed:
        if only_read[key] == program.texts[key] and program.would_fail(node, "KeyError", "LookupError", "TypeError"):
            found.append((node, owner, key))
    return found


def _changed_containers(program: Program) -> Iterator[ast.expr]:
    for node in program.nodes:
        match node:
            case ast.Subscript(_, ast.Constant(str()), ast.Store()):
                pass
            case ast.Subscript(owner, _, ast.Store()):
                yield owner
            case ast.Attribute(owner, name) if name in _ADDING_METHODS:
                yield owner


def _handed_to_packages(program: Program) -> Iterator[ast.expr]:
    """The arguments of calls into what the code imports from outside the standard library."""
    names = set()
    for node in program.nodes:
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            module = getattr(node, "module", None) or alias.name
            if module.partition(".")[0] not in {*sys.stdlib_module_names, "tools"}:
                names.add(alias.asname or alias.name.partition(".")[0])
    for node in program.nodes if names else ():
        if isinstance(node, ast.Call) and words_in(node.func) & names:
            values = [*node.args, *(keyword.value for keyword in node.keywords)]
            yield from (value.value if isinstance(value, ast.Starred) else value for value in values)


def _holds_anything(container: ast.expr) -> bool:
    """Whether its type stays true whatever is put into it."""
    return isinstance(container, ast.Subscript) and words_in(container) <= {"list", "dict", "set", "Any", "Unknown"}


def _members(union: ast.expr) -> list[ast.expr]:
    if isinstance(union, ast.BinOp) and isinstance(union.op, ast.BitOr):
        return [*_members(union.left), *_members(union.right)]
    if isinstance(union, ast.Subscript) and ast.unparse(union.value) == "Literal":
        return union.slice.elts if isinstance(union.slice, ast.Tuple) else [union.slice]
    return [union]


def _kinds(union: ast.expr) -> frozenset[str]:
    """The JSON types of its values. Empty if any is not known."""
    kinds = set()
    for member in _members(union):
        name = (
            type(member.value).__name__ if isinstance(member, ast.Constant) else ast.unparse(member).partition("[")[0]
        )
        kind = "object" if name.startswith(PREFIX) else KINDS.get("str" if name == "LiteralString" else name)
        if kind is None:
            return frozenset()
        kinds.add(kind)
    return frozenset(kinds)


def _wrong_read(
    types: AnswerTypes, node: ast.expr, owner: ast.expr, key: str, kind: ast.expr | None
) -> Iterator[Finding]:
    names = [name for member in (_members(kind) if kind else []) if (name := ast.unparse(member)) != "None"]
    shown, line = f"{ast.unparse(owner):.100}", node.end_lineno or node.lineno
    if len(names) == 1 and isinstance(node, ast.Subscript) and names[0].startswith(f"list[{PREFIX}"):
        yield Finding(line, f"{shown} is a list, so it has no key {key!r:.100}. Loop over it, or take an item.")
    if not names or any(name not in types.classes for name in names):
        return
    answers = [types.classes[name] for name in names]
    keys = list(dict.fromkeys(key for _, keys in answers for key in keys or ()))
    subject = f"{shown}, from {answers[0][0]}(),"
    if isinstance(node, ast.Attribute):
        yield Finding(line, f"{subject} is a dict. Write [{key!r}] for .{key}")
    elif key.startswith("_"):
        return  # such keys come beside those of a schema, as MCP's `_content` does
    elif all(keys is not None for _, keys in answers) and key not in keys:
        hint = f"{suggestion(key, keys)} Its keys are {listed(map(repr, keys))}. For any other, use .get()"
        yield Finding(line, f"{subject} has no key {key!r:.100}.{hint}")
