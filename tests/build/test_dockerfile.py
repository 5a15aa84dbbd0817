"""The Dockerfile's steps, as far as they can be run without Docker and the base image."""

import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from docker_steps import Image, is_sent
from support import ROOT, eventually, need

from wasm_sandbox import RemoteExecutor

NOBODY = 65534


def test_the_context_has_the_source_and_nothing_local():
    sent = "pyproject.toml NOTICE licences/musl.txt python_wasm/build/pipeline.py wasm_sandbox/__init__.py"
    unsent = ".env .git/config chats.db python_wasm/_built/a python_wasm/_built.x/a runtimes/__pycache__/a.pyc"
    assert [path for path in f"{sent} {unsent}".split() if is_sent(ROOT / ".dockerignore", Path(path))] == sent.split()


def as_user(user, group):
    """Only root can become another user."""
    return {"user": user, "group": group, "extra_groups": []} if os.geteuid() == 0 else {}


def base_python():
    """One that the image's user can run: ours may be in a private home folder."""
    check = "import ensurepip, sys; assert sys.version_info >= (3, 11)"
    for python in filter(None, [shutil.which("python3.13"), sys.executable, "/usr/bin/python3"]):
        command = ["env", python := os.path.realpath(python), "-c", check]
        if subprocess.run(command, cwd="/", capture_output=True, **as_user(NOBODY, NOBODY)).returncode == 0:
            return python
    return None


@pytest.fixture
def scratch():
    """Other users cannot enter pytest's folders."""
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o755)
        yield Path(name)


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_the_steps_give_a_healthy_server_that_runs_code(scratch):
    need(python := base_python(), "No Python 3.11 or later, with ensurepip, that an unprivileged user can run")
    image = Image(ROOT, scratch, python)
    assert 0 not in image.user
    # The second stage must not depend on what the first one left.
    shutil.rmtree(scratch / "build")
    (volume := scratch / "volume").mkdir()
    volume.chmod(0o777)
    token = secrets.token_hex()
    given = {"HOME": "/nonexistent", "WASM_SANDBOX_TOKEN": token, "WASM_SANDBOX_STORE": str(volume / "chats.db")}
    options = {"cwd": "/", "env": image.variables | given, **as_user(*image.user)}
    # As in `docker run IMAGE --host ...`, later flags win. This keeps the server on loopback and on a free port.
    command = [*image.entrypoint, "--host", "127.0.0.1", "--port", "0"]
    with (log := scratch / "log").open("w") as stderr, subprocess.Popen(command, stderr=stderr, **options) as server:
        try:
            eventually(lambda: "\n" in log.read_text())
            assert log.read_text().startswith("Serving on http://127.0.0.1:")
            url = log.read_text().split()[2]
            healthcheck = [part.replace(image.port, url.rpartition(":")[2]) for part in image.healthcheck]
            assert healthcheck != image.healthcheck
            subprocess.run(healthcheck, check=True, **options)
            with RemoteExecutor(url, token=token) as executor:
                assert executor.run("6 * 7").value == executor.run("6 * 7", language="js").value == 42
                with executor.session() as session:
                    session.run("kept = 42")
                    assert session.run("kept").value == 42
            server.terminate()
            assert server.wait() == 0
        finally:
            server.kill()
    assert subprocess.run(healthcheck, capture_output=True, **options).returncode == 1
    # It had nothing to compile, and no complaint about its read-only cache.
    assert log.read_text() == f"Serving on {url}\n"
