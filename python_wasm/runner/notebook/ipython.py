"""Lets the code import `IPython.display` when it was not given IPython."""

from __future__ import annotations

import builtins
import sys
from importlib.machinery import ModuleSpec
from types import FrameType, ModuleType
from typing import Any

from ..code.failures import NOT_THE_CODES_OWN
from . import display

_DISPLAY = {name: getattr(display, name) for name in display.__all__}
_CONTENTS: dict[str, dict[str, Any]] = {
    # Libraries ask an IPython that is already imported for these two. None means that this is no notebook.
    "IPython": {"get_ipython": lambda: None, "version_info": (9, 0, 0, "")},
    "IPython.core": {},
    "IPython.core.display": _DISPLAY,
    "IPython.display": _DISPLAY,
}


class _Importer:
    """It comes last, so a real IPython is found first."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in _CONTENTS or not _is_imported_by_the_code():
            return None
        loader: Any = self
        return ModuleSpec(name, loader, is_package=not name.endswith("display"))

    def create_module(self, spec: ModuleSpec) -> None:
        """The usual kind will do."""

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(_CONTENTS[module.__name__])
        if module.__name__ == "IPython":
            __import__("IPython.display")


def _is_imported_by_the_code() -> bool:
    """A library that tries `import IPython` wants the whole of it, and does well without."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_filename.startswith(("<frozen ", "/runner/")):
        frame = frame.f_back
    return frame is not None and not frame.f_code.co_filename.startswith(NOT_THE_CODES_OWN)


_importer = _Importer()


def install() -> None:
    vars(builtins)["display"] = display.display
    if _importer not in sys.meta_path:
        sys.meta_path.append(_importer)
