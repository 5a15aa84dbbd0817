"""Runs inside a throwaway guest: copies its standard library out, with bytecode that only that CPython can make."""

import os
import py_compile
import shutil
from importlib.util import cache_from_source

import wit_world

LIBRARY, OUTPUT, STARTUP = "/python", "/0/library", "/0/startup"
NEEDS_A_SCREEN = {"idlelib", "tkinter", "turtle.py", "turtledemo", "curses"}
NEEDS_A_MACHINE = {"ensurepip", "venv", "site-packages", "config-3.14-wasm32-wasi"}
LEFT_OUT = NEEDS_A_SCREEN | NEEDS_A_MACHINE | {"__pycache__"}


def export(folder: str) -> None:
    os.makedirs(OUTPUT + folder)
    # Bytecode records which strings are interned, and that depends on what was compiled before.
    for name in sorted(set(os.listdir(LIBRARY + folder)) - LEFT_OUT):
        path = f"{folder}/{name}"
        if os.path.isdir(LIBRARY + path):
            export(path)
            continue
        shutil.copyfile(LIBRARY + path, OUTPUT + path)
        if name.endswith(".py"):
            unchecked = py_compile.PycInvalidationMode.UNCHECKED_HASH
            bytecode = cache_from_source(OUTPUT + path)
            py_compile.compile(LIBRARY + path, bytecode, doraise=True, invalidation_mode=unchecked)


export("")
# What componentize-py generates or bundles, and imports as a guest starts.
for path in ("/world/wit_world/__init__.py", "/bundled/componentize_py_types.py"):
    os.makedirs(os.path.dirname(STARTUP + path))
    shutil.copyfile(path, STARTUP + path)


class WitWorld(wit_world.WitWorld):  # type: ignore[misc]
    def run(self) -> None:
        """The world needs this export. The work was done on import."""
