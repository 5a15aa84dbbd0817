"""Describes the public names and the commands' flags. Run as a script, it writes that to surface.json."""

import argparse
import dataclasses
import enum
import inspect
import json
import re
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from unittest import mock

PACKAGES = ("wasm_sandbox", "runtimes")
INTEGRATIONS = [f"wasm_sandbox.integrations.{name}" for name in ("mcp", "smolagents", "pydantic_ai", "langchain")]
COMMANDS = {"wasm-sandbox": "wasm_sandbox.cli.main", "wasm-agent": "runtimes.cli"}
REQUIRED = "(required)"


def surface():
    """A flat dict, so that a comparison names what differs."""
    found = {}
    for module in map(import_module, [*PACKAGES, "wasm_sandbox.testing", *INTEGRATIONS]):
        for name in module.__all__:
            found |= describe(f"{module.__name__}.{name}", getattr(module, name))
    for command, module in COMMANDS.items():
        found |= describe_parser(command, parser_of(import_module(module).main))
    return found


def describe(name, thing):
    found = {name: "async" if inspect.iscoroutinefunction(thing) else "present"}
    if isinstance(thing, enum.EnumMeta):
        return found | {f"{name}.{member.name}": shown(member.value) for member in thing}
    if inspect.isclass(thing):
        for base in thing.__mro__:
            if not base.__name__.startswith("_") and (base.__module__ == "builtins" or is_exported(base)):
                found[f"{name} is a {base.__name__}"] = "present"
            if base.__module__.startswith(PACKAGES):
                for member in {*vars(base), *getattr(base, "__dataclass_fields__", ())}:
                    if not member.startswith("_") or re.fullmatch("__a?(enter|exit)__|__call__|__add__", member):
                        found |= describe(f"{name}.{member}", getattr(thing, member, None))
    if inspect.isclass(thing) or inspect.isfunction(thing) or inspect.ismethod(thing):
        # A subclass of a built-in exception has no signature.
        with suppress(ValueError):
            found |= describe_parameters(name, inspect.signature(thing))
        for field in dataclasses.fields(thing) if dataclasses.is_dataclass(thing) else ():
            if field.init and field.default_factory is not dataclasses.MISSING:
                found[f"{name}({field.name}=)"] = shown(field.default_factory())
    return found


def is_exported(kind):
    return any(kind.__name__ in import_module(package).__all__ for package in PACKAGES)


def describe_parameters(name, signature):
    found = {}
    for position, parameter in enumerate(signature.parameters.values()):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            found[f"{name}({parameter.kind.description})"] = "present"
            continue
        default = REQUIRED if parameter.default is parameter.empty else shown(parameter.default)
        if parameter.kind is not parameter.POSITIONAL_ONLY:
            found[f"{name}({parameter.name}=)"] = default
        if parameter.kind is not parameter.KEYWORD_ONLY:
            found[f"{name}(#{position})"] = parameter.name
    return found


def shown(value):
    return re.sub(r" at 0x[0-9a-f]+", "", repr(value))


class Parsing(Exception):
    pass


def parser_of(main):
    def stop(parser, *_):
        raise Parsing(parser)

    try:
        with mock.patch.object(argparse.ArgumentParser, "parse_args", stop):
            main([])
    except Parsing as stopped:
        return stopped.args[0]


def describe_parser(command, parser):
    found = {}
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, inner in action.choices.items():
                found |= describe_parser(f"{command} {name}", inner)
            continue
        for flag in action.option_strings or [action.dest]:
            found[f"{command} {flag}"] = REQUIRED if action.required else shown(action.default)
            found[f"{command} {flag} takes"] = f"{type(action).__name__} {action.nargs}"
            found |= {f"{command} {flag} {choice}": "present" for choice in action.choices or ()}
    return found


if __name__ == "__main__":
    Path("surface.json").write_text(json.dumps(surface()))
