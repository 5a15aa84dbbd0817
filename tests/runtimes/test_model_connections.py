"""Counts connections at a server that keeps them open."""

import asyncio
import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest
from agent_scripts import weather
from model_servers import chat, chat_call, chat_events, result_of
from servers import Handler, serving
from support import environment

from runtimes import Agent, AgentPrompt, ModelError, OpenAIChat
from runtimes.models import connections


class KeepAlive(Handler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.opened += 1
        with suppress(ConnectionError):
            super().handle()
        self.server.closed.release()


def answer(request, end=b"0\r\n\r\n"):
    body = json.loads(request.body)
    request.server.cookies.append(request.headers["cookie"])
    wants_call = "tools" in body and body["messages"][-1]["role"] == "user"
    reply = chat(tool_calls=[chat_call()]) if wants_call else chat("done")
    content, kind = json.dumps(reply), "application/json"
    if body.get("stream"):
        content = "".join(f"data: {data}\n\n" for data in [*map(json.dumps, chat_events(reply)), "[DONE]"])
        kind = "text/event-stream"
    chunk = f"{len(content):x}\r\n{content}\r\n"
    request.reply(body=chunk, content_type=kind, transfer_encoding="chunked", set_cookie="user=ann")
    request.wfile.write(end)


@contextmanager
def keeping(respond=answer):
    with serving(respond) as server:
        server.RequestHandlerClass, server.opened, server.cookies = KeepAlive, 0, []
        server.closed = threading.Semaphore(0)
        yield server


def client(server):
    return OpenAIChat("m", base_url=server.url, api_key="", max_retries=0, timeout=20)


def test_one_connection_serves_steps_runs_loops_and_threads_and_no_cookie_goes_back():
    with keeping() as server, ThreadPoolExecutor(1) as thread:
        agent = Agent(client(server), tools=[weather])
        results = [result_of(agent, stream) for stream in (False, True, True)]
        results += [asyncio.run(agent.arun("q")) for _ in range(2)]
        results.append(thread.submit(lambda: asyncio.run(agent.arun("q"))).result())
        results.append(Agent(client(server), tools=[weather]).run("q"))
    assert {result.output for result in results} == {"done"}
    assert (server.opened, server.cookies) == (1, [None] * 14)


def test_requests_do_not_wait_for_each_other_and_idle_connections_close(monkeypatch):
    monkeypatch.setattr(connections, "IDLE_SECONDS", 0.05)
    together = threading.Barrier(8, timeout=20)

    async def ask(model):
        return await asyncio.gather(*(model.complete(AgentPrompt(), print) for _ in range(8)))

    with keeping(lambda request: (together.wait(), answer(request))) as server:
        assert [reply.text for reply in asyncio.run(ask(client(server)))] == ["done"] * 8
        assert all(server.closed.acquire(timeout=20) for _ in range(8))


def test_a_kept_connection_that_the_server_drops_costs_no_retry():
    def respond(request):
        if len(request.server.requests) == 1 or request is not request.server.requests[0]:
            return answer(request)
        request.close_connection = True

    with keeping(respond) as server:
        agent = Agent(client(server))
        assert [agent.run("q").output for _ in range(2)] == ["done"] * 2
    assert (server.opened, len(server.requests)) == (2, 3)


def test_a_new_connection_that_the_server_drops_is_a_failure():
    with keeping(lambda request: setattr(request, "close_connection", True)) as server, pytest.raises(ModelError):
        Agent(client(server)).run("q")
    assert server.opened == 1


def test_a_stream_that_stays_open_after_its_end_does_not_hold_up_the_run():
    with keeping(lambda request: answer(request, end=b"")) as server:
        assert result_of(Agent(client(server)), stream=True).output == "done"
        assert server.closed.acquire(timeout=20)


def test_a_cancelled_run_closes_its_connection():
    cancel = threading.Event()
    with keeping(lambda _: cancel.set()) as server:
        assert Agent(client(server)).run("q", cancel=cancel).status == "cancelled"
        assert server.closed.acquire(timeout=20)


FORKING = """
import asyncio, gc, os, sys, warnings
from runtimes import AgentPrompt, OpenAIChat

def ask():
    model = OpenAIChat("m", base_url=sys.argv[1], api_key="", max_retries=0, timeout=20)
    assert asyncio.run(model.complete(AgentPrompt(), print)).text == "done"
    gc.collect()
    return len(os.listdir("/dev/fd"))

assert ask() == ask() == ask()
warnings.simplefilter("ignore", DeprecationWarning)  # of forking with threads
if (child := os.fork()) == 0:
    assert ask() == ask()
    sys.exit()
assert os.waitpid(child, 0)[1] == 0
ask()
"""


def test_a_forked_child_has_its_own_connection_and_nothing_leaks():
    with keeping() as server:
        command = [sys.executable, "-W", "error", "-c", FORKING, server.url]
        finished = subprocess.run(command, capture_output=True, text=True, env=environment({}))
    assert (finished.returncode, finished.stderr, server.opened) == (0, "", 2)


GREENLETS = """
from gevent import monkey; monkey.patch_all()
import sys, gevent
from runtimes import Agent, OpenAIChat

agent = Agent(OpenAIChat("m", base_url=sys.argv[1], api_key="", max_retries=0, timeout=20))
jobs = [gevent.spawn(lambda: agent.run("q").output + list(agent.stream("q"))[-1].payload.output) for _ in range(3)]
print(*(job.get() for job in jobs))
"""


def test_agents_run_in_greenlets():
    with keeping() as server:
        command = [sys.executable, "-c", GREENLETS, server.url]
        finished = subprocess.run(command, capture_output=True, text=True, env=environment({}), timeout=60)
    assert finished.stdout.split() == ["donedone"] * 3, finished.stderr
