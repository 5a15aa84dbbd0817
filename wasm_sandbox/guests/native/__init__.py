"""Links packages that hold compiled code into the default guest. `linked.py` has the steps, in order."""

from __future__ import annotations

from importlib.util import find_spec

from ..._util.extras import needing


def is_installed(*, required: bool) -> bool:
    """Whether the extra `native` is."""
    lacking = next((name for name in ("ziglang", "componentize_py", "pip") if find_spec(name) is None), None)
    if lacking and required:
        with needing("native"):
            raise ModuleNotFoundError(name=lacking)
    return lacking is None
