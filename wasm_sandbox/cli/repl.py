"""`wasm-sandbox repl`."""

from __future__ import annotations

import argparse
import ast
import codeop
import json
import sys
import warnings
from contextlib import suppress

from ..guests.data import as_plain
from ..sessions.session import Session
from ..tools.call import ToolCall
from .options import add_sandbox_options, sandbox_from
from .terminal import show, show_ending


def configure(parser: argparse.ArgumentParser) -> None:
    add_sandbox_options(parser)


def main(options: argparse.Namespace) -> int:
    if sys.stdin.isatty():
        with suppress(ImportError):
            import readline  # noqa: F401

        print("Python in the sandbox. Ctrl-C stops a run and rolls it back, Ctrl-D leaves.")
    lines: list[str] = []
    with sandbox_from(options) as sandbox, sandbox.session(user=options.user) as session:
        while True:
            try:
                line = _read("... " if lines else ">>> ")
                if line is None or (not lines and line.strip() in ("exit", "exit()", "quit", "quit()")):
                    _run(session, "\n".join(lines))
                    return 0
                if lines and line[:1].strip() and _starts_a_statement(lines, line):
                    code, lines = "\n".join(lines), []
                    _run(session, code)
                lines.append(line)
                if _is_complete(code := "\n".join(lines)):
                    lines = []
                    _run(session, code)
            except KeyboardInterrupt:
                lines = []
                print("\nKeyboardInterrupt", file=sys.stderr)


def _read(prompt: str) -> str | None:
    try:
        return input(prompt if sys.stdin.isatty() else "").removeprefix("\ufeff").removesuffix("\r")
    except EOFError:
        return None


def _parses(code: str) -> bool | None:
    """None if more must follow. The host only parses what is typed."""
    compiler = codeop.CommandCompiler()
    compiler.compiler.flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    try:
        with warnings.catch_warnings(action="ignore"):
            return compiler(code) and True
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False


def _is_complete(code: str) -> bool:
    return _parses(code) is not None


def _starts_a_statement(lines: list[str], line: str) -> bool:
    """Pasted code has no blank line after a block."""
    return bool(_parses("\n".join([*lines, ""]))) and _parses("\n".join([*lines, line])) is False


def _run(session: Session, code: str) -> None:
    if code.strip():
        result = session.run(code, approve=_ask, on_output=lambda name, text: show(text, getattr(sys, name)))
        show_ending(result, sys.stdout)


def _ask(call: ToolCall) -> bool:
    show(f"Allow {call.name} with {json.dumps(as_plain(call.arguments))}? [y/N] ", sys.stderr)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
