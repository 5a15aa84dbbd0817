import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

ROOT = Path(__file__).parent.parent
FOREVER = "while True: pass"

# Guest code that skips every helper and talks to the import itself.
RAW = """
import json, struct, wit_world
def raw(name, arguments, number=[1000]):
    number[0] += 1
    name = name.encode()
    body = arguments if isinstance(arguments, bytes) else json.dumps(arguments).encode()
    reply = wit_world.call(struct.pack("<BIqH", 2, number[0], -1, len(name)) + name + body)
    return bool(reply[4]), reply[5:].decode()
"""


def need(is_there, reason):
    """Skips a test that this machine is not equipped for. CI sets the variable, so that nothing is skipped there unseen."""
    import pytest  # Not at the top, since the tests' child processes import this module too.

    if not is_there:
        (pytest.fail if os.environ.get("WASM_SANDBOX_TESTS_REQUIRE_ALL") else pytest.skip)(reason)


def python(script, *arguments, env=None, timeout=240, **options):
    """Runs a script in a new host process."""
    command = [sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=environment(env), timeout=timeout, **options)


def cli(*arguments, **extra):
    command = [sys.executable, "-m", "wasm_sandbox", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", env=environment(), **extra)


def environment(extra=None):
    return os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "tests")])} | (extra or {})


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)
