"""Everyday programs, all model-written, must behave as they do in native CPython."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
CASES = [case for case in json.loads((HERE / "programs.json").read_bytes()) if "language" not in case]


def everyday():
    for path in sorted((HERE / "everyday").glob("*.txt")):
        _, *parts = re.split(r"^### (\w+)\n", path.read_text(encoding="utf-8"), flags=re.MULTILINE)
        yield from (
            pytest.param(source, id=f"{path.stem}-{name}") for name, source in zip(parts[::2], parts[1::2], strict=True)
        )


@pytest.mark.parametrize("case", [case for case in CASES if case.get("ends") != "limit"], ids=lambda case: case["id"])
def test_cases(sandbox, case):
    result = sandbox.run(case["code"])
    assert (result.status, result.stdout) == (case.get("ends", "ok"), case.get("stdout", "")), result.error


@pytest.mark.parametrize("source", list(everyday()))
def test_the_same_output_as_native(sandbox, tmp_path, source):
    (tmp_path / "main.py").write_text(source, encoding="utf-8")
    env = os.environ | {"TZ": "UTC", "PYTHONUTF8": "1"}
    native = subprocess.run([sys.executable, "main.py"], cwd=tmp_path, env=env, capture_output=True, check=True)
    result = sandbox.run(source)
    assert (result.error, result.stdout) == (None, native.stdout.decode())
