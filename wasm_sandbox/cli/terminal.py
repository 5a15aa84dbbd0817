from __future__ import annotations

import sys
from typing import TextIO

from ..contract import CodeExecutionResult

_CONTROLS = {code: f"\\x{code:02x}" for code in (*range(0x20), *range(0x7F, 0xA0)) if chr(code) not in "\n\r\t"}


def show(text: str, stream: TextIO) -> None:
    """A terminal would obey escape sequences in a guest's output, so there they are shown as text."""
    stream.write(text.translate(_CONTROLS) if stream.isatty() else text)
    stream.flush()


def show_ending(result: CodeExecutionResult, stdout: TextIO) -> None:
    text, stream, before = (
        (result.error, sys.stderr, result.stderr) if result.error else (result.result, stdout, result.stdout)
    )
    if text is not None:
        show(("\n" if before and not before.endswith("\n") else "") + text + "\n", stream)
