"""Runs inside a throwaway guest: copies its standard library out, with bytecode that only that CPython can make."""

import os
import py_compile
import shutil
from importlib.util import cache_from_source

import wit_world

LIBRARY, OUTPUT = "/python", "/0/library"
NEEDS_A_SCREEN = {"idlelib", "tkinter", "turtle.py", "turtledemo", "curses"}
NEEDS_A_MACHINE = {"ensurepip", "venv", "site-packages", "config-3.14-wasm32-wasi"}
LEFT_OUT = NEEDS_A_SCREEN | NEEDS_A_MACHINE | {"__pycache__"}


def export(folder: str) -> None:
    os.makedirs(OUTPUT + folder)
    for name in set(os.listdir(LIBRARY + folder)) - LEFT_OUT:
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


class WitWorld(wit_world.WitWorld):  # type: ignore[misc]
    def run(self) -> None:
        """The world needs this export. The work was done on import."""
