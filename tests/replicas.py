"""Real servers and a real nginx, on loopback, and this process's workers."""

import re
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import httpx
from support import ROOT, environment, eventually, need

TOKEN = "a-token-for-the-tests"
AUTHORIZED = {"authorization": f"Bearer {TOKEN}"}
COMMAND = [sys.executable, "-c", "import sys; from wasm_sandbox.cli.main import main; sys.exit(main())"]


class Replica(NamedTuple):
    process: subprocess.Popen
    url: str

    def metric(self, name):
        lines = httpx.get(f"{self.url}/metrics").text.splitlines()
        return sum(float(line.rpartition(" ")[2]) for line in lines if line.startswith(f"wasm_sandbox_{name}"))


@contextmanager
def replica(*flags):
    command = [*COMMAND, "serve", "--port", "0", *map(str, flags)]
    env = environment({"WASM_SANDBOX_TOKEN": TOKEN})
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = next(line for line in process.stderr if line.startswith("Serving on ")).split()[-1]
            yield Replica(process, url)
        finally:
            process.kill()
        assert "Traceback" not in (log := process.stderr.read()), log


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def nginx(folder, http_block, port):
    program = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
    need(program, "it needs nginx: apt-get install nginx")
    paths = "".join(
        f"{kind}_temp_path {folder}/{kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    main = f"daemon off; master_process off; pid {folder}/pid; events {{}}"
    (folder / "nginx.conf").write_text(f"{main} http {{ access_log off; {paths} {http_block} }}")
    with subprocess.Popen([program, "-e", folder / "errors", "-c", folder / "nginx.conf"]) as process:
        try:
            eventually(lambda: process.poll() is not None or is_listening(port))
            assert process.poll() is None, (folder / "errors").read_text()
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


@contextmanager
def balanced(folder, first, second, options=""):
    """With the manual's own settings. `options` follow each replica's address."""
    (block,) = re.findall(
        r"```nginx\n(.*?)```", (ROOT / "docs" / "executors.md").read_text(encoding="utf-8"), re.DOTALL
    )
    port = free_port()
    for shown, real in (
        ("10.0.0.1:8000", first.url[7:] + options),
        ("10.0.0.2:8000", second.url[7:] + options),
        ("8080", f"127.0.0.1:{port}"),
    ):
        block = re.sub(rf"(?<= ){shown}(?=;)", real, block)
    assert "10.0.0." not in block
    with nginx(folder, block, port) as url:
        yield url


def workers(parent="self"):
    children = [pid for task in Path(f"/proc/{parent}/task").iterdir() for pid in read(task / "children").split()]
    return [int(pid) for pid in children if "remote.worker" in read(f"/proc/{pid}/cmdline")]


def read(path):
    try:
        return Path(path).read_text()
    except (FileNotFoundError, ProcessLookupError):
        return ""
