"""Requests a second and latency of one server, with 32 clients in this process, and the cost of a child process."""

import asyncio
import os
import secrets
import statistics
import subprocess
import sys
import time
from pathlib import Path

import httpx

from wasm_sandbox import ProcessExecutor, RemoteExecutor

SECONDS = 10


def double(n: int) -> int:
    return 2 * n


async def measure(label, request, clients):
    times = []

    async def client(number):
        while (start := time.perf_counter()) < end:
            assert await request(number) == 2
            times.append(time.perf_counter() - start)

    await asyncio.gather(*map(request, range(clients)))
    end = (began := time.perf_counter()) + SECONDS
    await asyncio.gather(*map(client, range(clients)))
    rate, cuts = len(times) / (time.perf_counter() - began), statistics.quantiles(times, n=100)
    print(
        f"{label}, {clients} at once: {rate:.0f} a second, median {cuts[49] * 1e3:.1f} ms, p99 {cuts[98] * 1e3:.1f} ms"
    )


async def main(url, token):
    clients = [httpx.AsyncClient(base_url=url, headers={"authorization": f"Bearer {token}"}) for _ in range(32)]

    async def post(number):
        return (await clients[number].post("/v1/run", json={"code": "1 + 1"})).json()["value"]

    await measure("POST /v1/run", post, 32)
    for executor in (RemoteExecutor(url, tools=[double]), ProcessExecutor(tools=[double])):

        async def run(_, executor=executor):
            return (await executor.arun("double(1)")).value

        async with executor:
            for count in (1, 32):
                await measure(f"{type(executor).__name__} with a tool call", run, count)


token = os.environ["WASM_SANDBOX_TOKEN"] = secrets.token_urlsafe()
command = [Path(sys.executable).with_name("wasm-sandbox"), "serve", "--port", "0"]
with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
    try:
        asyncio.run(main(next(line for line in server.stderr if line.startswith("Serving")).split()[-1], token))
    finally:
        server.terminate()
