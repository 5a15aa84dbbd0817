"""`wasm-sandbox mcp`."""

from __future__ import annotations

import argparse

from .options import add_sandbox_options, sandbox_from


def configure(parser: argparse.ArgumentParser) -> None:
    add_sandbox_options(parser)


def main(options: argparse.Namespace) -> int:
    import asyncio

    from ..integrations.mcp.server import mcp_server, serve_stdio

    with sandbox_from(options) as sandbox:
        asyncio.run(serve_stdio(mcp_server(sandbox, user=options.user)))
    return 0
