"""`wasm-sandbox run`."""

from __future__ import annotations

import argparse
import sys
from contextlib import redirect_stdout
from importlib.util import decode_source
from pathlib import Path

from ..contract import as_json
from ..errors import UsageError
from .options import add_sandbox_options, limits_from, sandbox_from
from .terminal import show, show_ending


def configure(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("file", nargs="?", metavar="FILE", help="a Python file, or - for standard input")
    source.add_argument("-c", dest="code", metavar="CODE", help="the code itself")
    parser.add_argument("--stdin", metavar="FILE", help="what the code reads as its input, or - for standard input")
    parser.add_argument("--language", help="python or js (default: by the file's name)")
    parser.add_argument("--seed", type=int, help="fixes entropy and clocks")
    parser.add_argument("--json", action="store_true", help="print the whole result as one JSON object")
    add_sandbox_options(parser)


def main(options: argparse.Namespace) -> int:
    if options.file == options.stdin == "-":
        raise UsageError("The code and --stdin cannot both come from standard input")
    limits = limits_from(options)
    code = options.code if options.file is None else _decode(options.file, _read(options.file, limits.payload_bytes))
    stdin = None if options.stdin is None else _read(options.stdin, limits.payload_bytes)
    language = options.language or ("js" if (options.file or "").lower().endswith((".js", ".mjs", ".cjs")) else None)
    stdout = sys.stdout
    streams = {"stdout": stdout, "stderr": sys.stderr}
    on_output = None if options.json else lambda name, text: show(text, streams[name])
    # What a tool prints is not the code's output.
    with sandbox_from(options) as sandbox, redirect_stdout(sys.stderr):
        result = sandbox.run(
            code, language=language, user=options.user, stdin=stdin, seed=options.seed, on_output=on_output
        )
    if options.json:
        print(as_json(result))
    else:
        show_ending(result, stdout)
    return 0 if result.is_success else 1


def _read(name: str, limit: int) -> bytes:
    try:
        with sys.stdin.buffer if name == "-" else Path(name).open("rb") as file:
            content = file.read(limit + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {name}: {error.strerror}") from error
    if len(content) > limit:
        raise UsageError(f"{name} is over the --payload limit of {limit:,} bytes")
    return content


def _decode(name: str, content: bytes) -> str:
    try:
        return decode_source(content)
    except (SyntaxError, UnicodeDecodeError) as error:
        raise UsageError(f"{name} is not UTF-8 text, and declares no other encoding: {error}") from error
