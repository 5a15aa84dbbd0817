"""`wasm-sandbox serve`."""

from __future__ import annotations

import argparse

from .._util.extras import needing
from ..errors import UsageError
from ..limits import MIB, check_duration, require_count
from .options import add_client_timeout, add_sandbox_options, add_store_options, count, sandbox_from, seconds, size


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: 127.0.0.1)")
    parser.add_argument("--port", type=count, default=8000, help="0 takes a free one (default: 8000)")
    parser.add_argument("--max-concurrency", type=count, default=64, metavar="N", help="runs at once (default: 64)")
    parser.add_argument("--max-request", type=size, default=32 * MIB, metavar="SIZE", help="default: 32 MiB")
    parser.add_argument(
        "--drain", type=seconds, default=35, metavar="SECONDS", help="how long SIGTERM waits for runs (default: 35)"
    )
    add_client_timeout(parser)
    add_sandbox_options(parser, with_tools=False)
    add_store_options(parser)
    parser.epilog = "WASM_SANDBOX_TOKEN holds the bearer token. The limits are the most that a client can ask for."


def main(options: argparse.Namespace) -> int:
    from ..remote.protocol.token import clean_token

    with needing("serve"):
        import websockets  # noqa: F401

        from ..remote.server.admission import Admission
        from ..remote.server.server import serve
    if not 0 <= options.port < 65536:
        raise UsageError(f"--port is from 0 to 65535, not {options.port}")
    if any(mount.mode == "rw" for mount in options.mount):
        raise UsageError("A server's mounts are ro or overlay, since all clients share them and a run may be retried")
    require_count("--max-concurrency", options.max_concurrency)
    check_duration("--client-timeout", options.client_timeout)
    admission = Admission(clean_token(None), options.max_concurrency)
    drain = float("inf") if options.drain is None else options.drain
    with sandbox_from(options, with_tools=False, max_concurrency=options.max_concurrency) as sandbox:
        sandbox._compile()
        serve(
            sandbox,
            admission,
            options.host,
            options.port,
            max_request_bytes=options.max_request,
            drain_seconds=drain,
            client_timeout=options.client_timeout,
        )
    return 0
