"""Requests a second and latency of one server, with 32 clients in this process, and the cost of a child process."""

import asyncio
import json
import os
import re
import secrets
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

SECONDS = 10
CLIENTS = 32
ROOT = Path(__file__).resolve().parent.parent
TOKEN = secrets.token_urlsafe()
# uvicorn takes these whenever they are installed, so they are hidden from a checkout that does not ask for them.
SPEEDUPS = ("httptools", "uvloop", "zttp")
MAIN = """
import sys
sys.modules |= dict.fromkeys({hidden})
from wasm_sandbox.cli.main import main
sys.exit(main())
"""


class Load(NamedTuple):
    """How a server, or a pool of workers, bore a load."""

    rate: float
    median_seconds: float
    p99_seconds: float

    def __str__(self):
        median, p99 = self.median_seconds * 1e3, self.p99_seconds * 1e3
        return f"{self.rate:.0f} a second, median {median:.1f} ms, p99 {p99:.1f} ms"


def post_rate(checkout, seconds=SECONDS, python=sys.executable):
    """How many `POST /v1/run` of `1 + 1` a new server answers a second. `checkout` is a built checkout's folder."""
    with serving(checkout, python) as (_, url):
        return asyncio.run(measure_posts(url, seconds)).rate


@contextmanager
def serving(checkout, python=sys.executable):
    """Gives a server's process and URL. It starts in an empty folder, because `-c` imports from the current one."""
    env = os.environ | {"PYTHONPATH": os.path.abspath(checkout), "WASM_SANDBOX_TOKEN": TOKEN}
    project = Path(checkout, "pyproject.toml").read_text(encoding="utf-8")
    hidden = [name for name in SPEEDUPS if name not in project]
    command = [python, "-c", MAIN.format(hidden=hidden), "serve", "--port", "0"]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(command, cwd=folder, env=env, stderr=subprocess.PIPE, text=True) as server,
    ):
        try:
            yield server, next(line for line in server.stderr if line.startswith("Serving")).split()[-1]
        finally:
            server.terminate()


@asynccontextmanager
async def poster(url):
    """Gives a function that posts `1 + 1` on one kept connection. httpx would take as much CPU as the server."""
    address, body = urlsplit(url), json.dumps({"code": "1 + 1"})
    request = (
        f"POST /v1/run HTTP/1.1\r\nhost: {address.netloc}\r\nauthorization: Bearer {TOKEN}\r\n"
        f"content-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n{body}"
    ).encode()
    reader, writer = await asyncio.open_connection(address.hostname, address.port)

    async def post():
        writer.write(request)
        head = await reader.readuntil(b"\r\n\r\n")
        assert head.startswith(b"HTTP/1.1 200"), head
        return json.loads(await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1])))["value"]

    try:
        yield post
    finally:
        writer.close()


async def measure_posts(url, seconds):
    async with AsyncExitStack() as stack:
        return await measure([await stack.enter_async_context(poster(url)) for _ in range(CLIENTS)], seconds)


async def measure(clients, seconds):
    """Calls all the clients at once, each again and again. A call must give 2. The first of each is not timed."""
    times = []

    async def repeat(client):
        while (start := time.perf_counter()) < end:
            assert await client() == 2
            times.append(time.perf_counter() - start)

    await asyncio.gather(*(client() for client in clients))
    end = (began := time.perf_counter()) + seconds
    await asyncio.gather(*map(repeat, clients))
    rate, cuts = len(times) / (time.perf_counter() - began), statistics.quantiles(times, n=100)
    return Load(rate, cuts[49], cuts[98])


def double(n: int) -> int:
    return 2 * n


async def main(url):
    from wasm_sandbox import ProcessExecutor, RemoteExecutor

    print(f"POST /v1/run, {CLIENTS} at once: {await measure_posts(url, SECONDS)}")
    for executor in (RemoteExecutor(url, token=TOKEN, tools=[double]), ProcessExecutor(tools=[double])):

        async def run(executor=executor):
            return (await executor.arun("double(1)")).value

        async with executor:
            for count in (1, CLIENTS):
                load = await measure([run] * count, SECONDS)
                print(f"{type(executor).__name__} with a tool call, {count} at once: {load}")


if __name__ == "__main__":
    with serving(ROOT) as (_, url):
        asyncio.run(main(url))
