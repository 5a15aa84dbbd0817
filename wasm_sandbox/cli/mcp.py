"""`wasm-sandbox mcp`."""

from __future__ import annotations

import argparse
import os
import re
import signal
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import SandboxError, UsageError
from ..limits import MIB, check_duration, require_count, size_text
from ..sandbox import Sandbox
from .options import STORE_VARIABLE, add_client_timeout, add_sandbox_options, add_store_options, sandbox_from, size

if TYPE_CHECKING:
    from ..integrations.mcp.upstream.servers import Servers


def address(text: str) -> tuple[str, int]:
    found = re.fullmatch(r"(?:\[(.+)\]:|([^:/]*):)?(\d{1,5})", text.strip())
    if not found or int(found[3]) > 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is not a port such as 8000, or HOST:PORT")
    return found[1] or found[2] or "127.0.0.1", int(found[3])


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", metavar="FILE", help="an MCP client's file of servers, whose tools the code gets")
    parser.add_argument("--stateful", action="store_true", help="keep variables and files within a conversation")
    parser.add_argument("--file", action="append", default=[], metavar="PATH", help="a file to hand to the code")
    parser.add_argument("--http", type=address, metavar="[HOST:]PORT", help="serve streamable HTTP at /mcp, not stdio")
    parser.add_argument("--max-request", type=size, default=4 * MIB, metavar="SIZE", help="over HTTP (default: 4 MiB)")
    add_client_timeout(parser)
    add_sandbox_options(parser)
    add_store_options(parser)
    # The variable alone must not turn state on.
    parser.set_defaults(store=None)
    parser.epilog = "--store implies --stateful. With --http, WASM_SANDBOX_TOKEN holds the bearer token."


def main(options: argparse.Namespace) -> int:
    import asyncio

    from ..integrations.code import Options
    from ..integrations.mcp.serving.code_server import CodeServer
    from ..integrations.mcp.serving.http import http_app, is_listening
    from ..integrations.mcp.serving.stdio import serve_stdio
    from ..remote.protocol.token import clean_token, has_token
    from ..remote.server.guard.server import GuardedServer, listen

    if options.stateful and options.store is None:
        options.store = os.environ.get(STORE_VARIABLE) or None
    require_count("--max-request", options.max_request)
    check_duration("--client-timeout", options.client_timeout)
    token = clean_token(None) if options.http else ""
    with ExitStack() as stack:
        listener = stack.enter_context(listen(*options.http)) if options.http else None
        sandbox = stack.enter_context(sandbox_from(options))
        files = _read_files(options.file, sandbox.describe().limits.file_bytes)
        upstream = _upstream(options, sandbox, listener.getsockname()[1] if listener else None)
        stateful = options.stateful or options.store is not None
        server = CodeServer(
            sandbox, Options(stateful=stateful, user=options.user, conversation=None, files=files), upstream=upstream
        ).sdk_server()
        if upstream:
            stack.enter_context(upstream)
        threading.Thread(target=_compile, args=[sandbox], daemon=True).start()
        if listener:
            host = listener.getsockname()[0]
            GuardedServer(
                http_app(server, host, token=token, max_request_bytes=options.max_request),
                listener,
                has_token=partial(has_token, token),
                client_timeout=options.client_timeout,
                is_listening=is_listening,
                # Of uvicorn's parsers, only this one bounds a request's headers.
                http="h11",
                ws="none",
                log_config=None,
            ).run_until_signal(host, "/mcp")
        else:
            _exit_on_signals(upstream.close if upstream else lambda: None)
            asyncio.run(serve_stdio(server))
    return 0


def _upstream(options: argparse.Namespace, sandbox: Sandbox, own_port: int | None) -> Servers | None:
    from ..integrations.code import SEARCH_NAME
    from ..integrations.mcp.upstream.config import read_config
    from ..integrations.mcp.upstream.servers import Servers

    if options.config is None:
        return None
    config = read_config(options.config, own_port=own_port)
    config.secrets.log_to_stderr()
    return Servers(config, taken=[SEARCH_NAME, *(spec.name for spec in sandbox.toolbox_for(options.user).specs)])


def _read_files(paths: list[str], max_bytes: int) -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    room = max_bytes
    for path in (Path(name).expanduser() for name in paths):
        if path.name in files:
            raise UsageError(f"--file is given two files named {path.name}")
        try:
            with path.open("rb") as file:
                files[path.name] = file.read(room + 1)
        except OSError as error:
            raise UsageError(f"Cannot read {path}: {error.strerror}") from None
        if (room := room - len(files[path.name])) < 0:
            raise UsageError(
                f"With {path}, the files are over {size_text(max_bytes)}. Raise --file-bytes, or use --mount"
            )
    return files


def _compile(sandbox: Sandbox) -> None:
    # The first run meets the same error, and has somebody to tell.
    with suppress(SandboxError):
        sandbox._compile()


def _exit_on_signals(end_children: Callable[[], None]) -> None:
    """An ordinary exit would wait for the thread that reads standard input."""

    def leave(number: int, _: object) -> None:
        end_children()
        os._exit(128 + number)

    for name in ("SIGTERM", "SIGINT", "SIGHUP"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), leave)
