"""Imports modules, and says which of the missing extension modules each one reached for."""

from __future__ import annotations

import importlib
import sys
import traceback
from typing import Any


class _Watcher:
    def __init__(self, extensions: list[str]) -> None:
        self._extensions = set(extensions)
        self.reached: list[str] = []

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name in self._extensions:
            self.reached.append(name)


def main(modules: list[str], extensions: list[str]) -> list[dict[str, Any]]:
    sys.meta_path.insert(0, watcher := _Watcher(extensions))
    trials = []
    for name in modules:
        watcher.reached, failure = [], None
        try:
            importlib.import_module(name)
        except BaseException as error:
            failure = "".join(traceback.format_exception_only(error)).strip()[-600:]
        trials.append({"module": name, "failure": failure, "reached": watcher.reached})
    return trials
