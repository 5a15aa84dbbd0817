"""Finds the calls of tools, in each form that there is, and binds their arguments as the guest's helpers do."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from .findings import Finding, listed, suggestion
from .names import SEARCH, is_tools_module, no_such_tool
from .program import Program
from .values import Judge, value_of, written_fields


class Call(NamedTuple):
    node: ast.Call
    name: str
    # None for an unknown tool, and for one that takes anything.
    tool: dict[str, Any] | None
    # The global name through which it is reached.
    through: str
    # By the parameters' own names.
    arguments: dict[str, ast.expr]
    has_other_arguments: bool
    # What Python itself would refuse.
    mistake: str | None = None


def find_calls(program: Program) -> list[Call]:
    found = (_as_call(program, node) for node in program.places if isinstance(node, ast.Call))
    return [call for call in found if call is not None]


def _as_call(program: Program, node: ast.Call) -> Call | None:
    match node.func:
        case ast.Name(through) as callee if program.is_untouched(callee):
            member = program.imported.get(through, through)
            is_by_name = member == "callTool" or program.imported.get(through) == "call"
        case ast.Attribute(ast.Name(through) as owner, member) if is_tools_module(program, owner):
            is_by_name = member == "call"
        case _:
            return None
    if is_by_name:
        return _call_by_name(program, node, through)
    name = program.helpers.get(member, "")
    return _helper_call(node, name, tool, through) if (tool := program.task["tools"].get(name)) else None


def _keywords(node: ast.Call) -> tuple[dict[str, ast.expr], bool]:
    return {item.arg: item.value for item in node.keywords if item.arg}, any(not item.arg for item in node.keywords)


def _call_by_name(program: Program, node: ast.Call, through: str) -> Call | None:
    keywords, has_others = _keywords(node)
    match node.args:
        case [ast.Constant(str(name))]:
            fields, is_whole = dict[str, ast.expr](), True
        case [ast.Constant(str(name)), ast.Dict() as given]:
            fields, is_whole = written_fields(given)
        case [ast.Constant(str(name)), _]:
            fields, is_whole = {}, False
        case _:
            return None
    arguments = keywords if has_others else fields | keywords
    return Call(node, name, program.task["tools"].get(name), through, arguments, has_others or not is_whole)


def _helper_call(node: ast.Call, name: str, tool: dict[str, Any], through: str) -> Call:
    names = {parameter["helper"]: parameter["name"] for parameter in tool["parameters"]}
    keywords, has_others = _keywords(node)
    values = node.args
    if len(values) == 1 and not keywords and not tool["first_takes_dict"] and _may_be_a_dict(values[0]):
        if not isinstance(values[0], ast.Dict) or has_others:
            return Call(node, name, tool, through, {}, True)
        fields, is_whole = written_fields(values[0])
        if tool["first_takes_dict"] is None and not is_whole:
            return Call(node, name, tool, through, {}, True)
        if tool["first_takes_dict"] is False or (fields and fields.keys() <= set(names.values())):
            return Call(node, name, tool, through, fields, not is_whole)
    if any(isinstance(value, ast.Starred) for value in values):
        values, has_others = [], True
    arguments = dict(zip(names.values(), values, strict=False))
    mistake = f"takes at most {len(names)} by position, not {len(values)}." if len(values) > len(names) else None
    for keyword, value in keywords.items():
        if names.get(keyword, keyword) in arguments:
            mistake = f"is given {keyword!r} twice."
        arguments[names.get(keyword, keyword)] = value
    return Call(node, name, tool, through, arguments, has_others, mistake)


def _may_be_a_dict(node: ast.expr) -> bool:
    return not isinstance(node, ast.Constant | ast.JoinedStr | ast.List | ast.Tuple | ast.ListComp)


def with_lone_argument(call: Call, inferred: Mapping[ast.AST, frozenset[str]]) -> Call:
    """A lone argument that turns out to be no dict is the first parameter's."""
    match call.node:
        case ast.Call(_, [lone], []) if call.tool and call.tool["parameters"] and not call.arguments:
            if not isinstance(lone, ast.Constant) and "object" not in inferred.get(lone, ["object"]):
                first = call.tool["parameters"][0]["name"]
                return call._replace(arguments={first: lone}, has_other_arguments=False)
    return call


def wrong_calls(program: Program, calls: list[Call]) -> Iterator[Finding]:
    names = list(program.helpers.values())
    for call in calls:
        if call.name in names:
            yield from wrong_arguments(program, call, {})
        elif program.task["takes_any_name"] or call.name == SEARCH or program.is_for_a_later_run(call.node):
            continue
        elif program.would_fail(call.node, "ToolError"):
            yield Finding(call.node.lineno, no_such_tool(program, call.name, choices=names), (), [call.through])


def wrong_arguments(program: Program, call: Call, inferred: Mapping[ast.AST, frozenset[str]]) -> Iterator[Finding]:
    if call.tool is None or not program.would_fail(call.node, "TypeError" if call.mistake else "ToolError"):
        return
    for line, problem in _problems(call, call.tool, inferred):
        yield Finding(line, f"{problem} It is {_signature(call.tool)}", unless_code=[call.through])


def _problems(
    call: Call, tool: dict[str, Any], inferred: Mapping[ast.AST, frozenset[str]]
) -> Iterator[tuple[int, str]]:
    helper, line = tool["helper"], call.node.lineno
    if call.mistake:
        yield line, f"{helper}() {call.mistake}"
    if call.mistake or tool["has_aliases"]:
        return
    parameters = {parameter["name"]: parameter for parameter in tool["parameters"]}
    unknown = [] if tool["takes_more"] else [name for name in call.arguments if name not in parameters]
    for name in unknown:
        message = f"{helper}() has no parameter {name!r:.100}.{suggestion(name, parameters)}"
        yield getattr(call.arguments[name], "lineno", line), message
    missing = [name for name, parameter in parameters.items() if parameter["required"] and name not in call.arguments]
    if missing and not unknown and not call.has_other_arguments:
        yield line, f"{helper}() needs {listed(map(repr, missing))}."
    if (schema := tool["schema"]) is None or "$ref" in schema:
        return
    judge = Judge(schema, is_lax=tool["is_lax"])
    for name, node in call.arguments.items():
        if problem := judge.problem(schema.get("properties", {}).get(name), value_of(node, inferred), name):
            yield node.lineno, f"In {helper}(), {problem}"


def _signature(tool: dict[str, Any]) -> str:
    parameters = (
        f"{item['helper']}: {item['type']}{'' if item['required'] else ' = ...'}" for item in tool["parameters"]
    )
    return f"{tool['helper']}({listed(parameters)})"
