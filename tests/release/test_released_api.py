"""Programs that were written against the release work as they did."""

import json
import os
import secrets
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import released
import released_surface
from released_surface import REQUIRED
from support import environment

PROGRAM = Path(__file__).with_name("released_program.py")

# Only an executor makes a Session, from objects that were never public.
NOT_PUBLIC = "wasm_sandbox.Session("


def test_every_name_parameter_default_and_flag_is_still_there():
    described = json.loads((released.files_written_by(released.SURFACE) / "surface.json").read_text())
    before, now = (
        {name: value for name, value in surface.items() if not name.startswith(NOT_PUBLIC)}
        for surface in (described, released_surface.surface())
    )
    # Its default is now worked out from --model. The program below shows that it comes to the same.
    del before["wasm-agent --api"]
    assert before["wasm_sandbox.Sandbox(max_concurrency=)"] == "64"
    assert before["wasm-sandbox serve --port"] == "8000"
    # What was required may since have got a default.
    kept = {name for name, was in before.items() if name in now and was in (now[name], REQUIRED)}
    assert {name: (was, now.get(name)) for name, was in before.items() if name not in kept} == {}

    def owner(name):
        return name.partition("(")[0] if "(" in name else name.rpartition(" ")[0]

    owners = set(map(owner, before))
    assert [name for name in now.keys() - before.keys() if now[name] == REQUIRED and owner(name) in owners] == []


def observations(variables, folder, *arguments):
    folder.mkdir()
    command = [sys.executable, PROGRAM, *arguments]
    finished = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    seen = {name: values for name, *values in map(json.loads, finished.stdout.splitlines())}
    assert seen.pop("package") == [str(Path(variables["PYTHONPATH"].split(os.pathsep)[0], "wasm_sandbox/__init__.py"))]
    return seen


def differences(before, now):
    assert before.keys() == now.keys()
    return {name: (before[name], now[name]) for name in before if before[name] != now[name]}


def test_a_program_sees_the_same(tmp_path):
    before = observations(released.environment(), tmp_path / "before")
    assert before["sandbox: return"][0]["value"] == before["process: return"][0]["value"] == 42
    assert before["wasm-agent --model m"] == [0, "/v1/chat/completions m 2\n"]
    assert differences(before, observations(environment(), tmp_path / "now")) == {}


@contextmanager
def server(variables):
    token = secrets.token_hex()
    command = [sys.executable, "-P", "-m", "wasm_sandbox", "serve", "--host", "127.0.0.1", "--port", "0"]
    with subprocess.Popen(command, env=variables | {"WASM_SANDBOX_TOKEN": token}, stderr=subprocess.PIPE) as process:
        try:
            yield next(line for line in process.stderr if line.startswith(b"Serving on")).split()[-1].decode(), token
        finally:
            process.kill()


def test_the_released_client_and_todays_see_the_same_of_either_server(tmp_path):
    """A fleet is upgraded a machine at a time."""
    release, today = released.environment(), environment()
    with server(release) as old, server(today) as new:
        before = observations(release, tmp_path / "old-old", *old)
        assert before["remote: calls"][0]["value"] == [3, 2, 6, 7, 8, 9]
        assert differences(before, observations(release, tmp_path / "old-new", *new)) == {}
        assert differences(before, observations(today, tmp_path / "new-old", *old)) == {}
