from __future__ import annotations

import argparse
import io
import os
import sys
from collections.abc import Callable, Sequence

from ..errors import SandboxError
from . import mcp, prepare, repl, replay, run, serve, sessions

_COMMANDS = {
    "run": (run, "run Python code in the sandbox"),
    "repl": (repl, "run code line by line, in one session"),
    "replay": (replay, "run a record of an audit log again, offline, and compare"),
    "serve": (serve, "run code for RemoteExecutor and other HTTP clients"),
    "sessions": (sessions, "list, show, delete and prune the sessions in a store"),
    "mcp": (mcp, "offer a code tool to an MCP client, over standard input and output"),
    "prepare": (prepare, "compile the guest ahead of its first use, as when building a container image"),
}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="wasm-sandbox", description="Runs Python in WebAssembly, and lets nothing out."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, (module, summary) in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        module.configure(command)
        command.set_defaults(main=module.main)
    options = parser.parse_args(arguments)
    return exit_code_of(parser.prog, lambda: options.main(options))


def exit_code_of(program: str, command: Callable[[], int]) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return command()
    except SandboxError as error:
        print(f"{program}: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
