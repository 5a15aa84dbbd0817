import argparse
import io
import json
import sys

import pytest
from support import FOREVER, cli

from wasm_sandbox.cli import options
from wasm_sandbox.cli.terminal import show

TOOLS = """
from __future__ import annotations
from dataclasses import dataclass
from functools import partial
from os import getcwd
from wasm_sandbox import Tool, ToolCall
print("loading")
@dataclass
class Pair:
    a: int
def who(pair: Pair, call: ToolCall):
    print("called")
    return call.qualified_name
def pay(): ...
guarded = Tool(partial(pay), name="checked_pay", needs_approval=True)
def _private(): ...
"""


def test_code_from_each_source(tmp_path):
    (tmp_path / "a.py").write_bytes("\ufeffprint('é')\r\n6 * 7\r\n".encode())
    for finished in (
        cli("run", tmp_path / "a.py"),
        cli("run", "-", input="print('é')\n42"),
        cli("run", "--stdin", "-", "-c", "print(input(), end='');42", input="é"),
    ):
        assert (finished.returncode, finished.stdout, finished.stderr) == (0, "é\n42\n", "")


def test_tools_user_and_json(tmp_path):
    (tmp_path / "json.py").write_text(TOOLS)
    code = "open('f', 'w').write('hi'); [who({'a': 1}), sorted(n for n in dir(tools) if n[0] != '_')]"
    report = json.loads(cli("run", "-c", code, "--tools", tmp_path / "json.py", "--user", "al", "--json").stdout)
    assert report["value"] == ["user_al_tool_who", ["ToolError", "call", "checked_pay", "who"]]
    assert (report["is_success"], report["files"], report["tool_calls"][0]["outcome"]) == (True, {"f": "aGk="}, "ok")


@pytest.mark.parametrize(
    ("arguments", "exit_code", "message"),
    [
        (["-c", "1 / 0"], 1, "ZeroDivisionError"),
        (["-c", FOREVER, "--timeout", "0.1"], 1, "0.1 s"),
        (["-c", FOREVER, "--fuel", "1e7"], 1, "10,000,000"),
        (["-c", "bytearray(10**8)", "--memory", "64MB"], 1, "64 MiB"),
        (["-c", "1", "--memory", "1kb"], 2, "memory_bytes must be"),
        (["-c", "1", "--tools", "missing.py"], 2, "missing.py"),
        (["missing.py"], 2, "No such file"),
        ([sys.executable, "--payload", "10"], 2, "over the --payload limit"),
        ([], 2, "required"),
    ],
)
def test_failures(arguments, exit_code, message):
    finished = cli("run", *arguments)
    assert (finished.returncode, finished.stdout) == (exit_code, "")
    assert message in finished.stderr


def test_prepare():
    finished = cli("prepare")
    assert (finished.returncode, finished.stdout.split()[0]) == (0, "Ready.")


def test_sizes():
    assert [options.size(text) for text in ("64MB", " 64 mib", "0.5g", "12", "1K")] == [2**26, 2**26, 2**29, 12, 1024]
    with pytest.raises(argparse.ArgumentTypeError):
        options.size("lots")


def test_a_terminal_is_not_sent_escape_sequences():
    terminal = type("Terminal", (io.StringIO,), {"isatty": lambda self: True})()
    show("\x1b[2Jé\n", terminal)
    assert terminal.getvalue() == "\\x1b[2Jé\n"
