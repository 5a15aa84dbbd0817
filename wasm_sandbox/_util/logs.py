from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from logging import Logger


def logger() -> Logger:
    """The library's logger. `logging` is slow to import, and most programs give it nothing to say."""
    import logging

    return logging.getLogger("wasm_sandbox")
