"""`wasm-sandbox prepare`."""

from __future__ import annotations

import argparse

from ..engine import cache
from ..errors import SetupError
from ..sandbox import Sandbox
from .options import add_environment_options


def configure(parser: argparse.ArgumentParser) -> None:
    add_environment_options(parser)
    parser.epilog = f"The cache is in {cache.folder()}. Set {cache.ENVIRONMENT_VARIABLE} to move it."


def main(options: argparse.Namespace) -> int:
    if options.guest == "science":
        from ..guests.science import download

        download()
    with Sandbox(packages=options.package, preload=options.preload, guest=options.guest) as sandbox:
        for language in sandbox.describe().languages:
            if error := sandbox.run("", language=language).error:
                raise SetupError(f"The guest does not run: {error}")
    if cache.fell_back_to_memory:
        raise SetupError(f"Nothing was stored, since the cache in {cache.folder()} cannot be used")
    print(f"Ready. The cache is in {cache.folder()}")
    return 0
