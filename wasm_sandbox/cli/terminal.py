from __future__ import annotations

from typing import TextIO

_CONTROLS = {code: f"\\x{code:02x}" for code in (*range(0x20), *range(0x7F, 0xA0)) if chr(code) not in "\n\r\t"}


def show(text: str, stream: TextIO) -> None:
    """A terminal would obey escape sequences in a guest's output, so there they are shown as text."""
    stream.write(text.translate(_CONTROLS) if stream.isatty() else text)
    stream.flush()
