"""Sessions on several servers that share PostgreSQL."""

import os
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import httpx
import psycopg
import pytest
from replicas import AUTHORIZED, TOKEN, balanced, replica
from servers import Handler, serving
from support import FOREVER, eventually

from wasm_sandbox import RemoteExecutor, Sandbox, SessionStore, SetupError, StoreError, Tool, UsageError


def kill(server):
    server.process.kill()
    server.process.wait()


@pytest.mark.slow
def test_a_conversation_outlasts_its_replicas(postgres, tmp_path):
    """One dies between turns, one in a turn, and one inside an approved call."""
    store, acknowledged, paid = postgres.new_database(), [], []

    def start(port=0):
        return stack.enter_context(replica("--store", store, "--port", port))

    def restart():
        # A tool's thread may still be waiting for the process.
        eventually(lambda: any(server.process.poll() is not None for server in servers))
        (dead,) = [server for server in servers if server.process.poll() is not None]
        servers[servers.index(dead)] = start(httpx.URL(dead.url).port)

    def kill_the_host():
        # The other's last place may not have been given back yet.
        eventually(lambda: sum(server.metric("runs_in_flight") for server in servers) == 1)
        kill(next(server for server in servers if server.metric("runs_in_flight")))

    def talk(turns):
        for _ in range(turns):
            number = len(acknowledged)
            result = remote.session(id="chat", user="ann").run(f"said.append({number}); said")
            acknowledged.append(number)
            assert result.value == acknowledged, result.error

    def pay():
        paid.append(1)
        kill_the_host()

    tools = [Tool(kill_the_host, name="die"), Tool(pay, needs_approval=True)]
    with ExitStack() as stack:
        servers = [start(), start()]
        # So that nginx tries a replica that is back at once, and a dead one every time.
        url = stack.enter_context(balanced(tmp_path, *servers, options=" max_fails=0"))
        remote = stack.enter_context(RemoteExecutor(url, token=TOKEN, tools=tools))
        chat, upload = remote.session(id="chat", user="ann"), os.urandom(1 << 20) * 40
        for pieces, status in (([upload, upload], 413), ([upload], 204)):
            address = f"{url}/v1/sessions/chat/files/upload?user=ann"
            assert httpx.put(address, content=iter(pieces), headers=AUTHORIZED, timeout=60).status_code == status
        chat.run("said = []")
        for _ in range(3):
            talk(2)
            chat.history()
        assert all(server.metric("runs_total") for server in servers)

        kill(servers[0])
        talk(3)
        restart()

        result = chat.run(f"said.append('lost'); open('lost', 'w').close(); die()\n{FOREVER}")
        assert (result.status, "history()" in result.error) == ("crashed", True)
        restart()
        talk(3)

        (call,) = chat.run("said.append('lost too'); pay()").pending
        assert chat.resume({call.id: True}).status == "crashed"
        with pytest.raises(UsageError, match="not paused"):
            remote.session(id="chat", user="ann").resume({call.id: True})
        talk(3)

        assert [turn.code for turn in chat.history()[3:]] == [f"said.append({n}); said" for n in acknowledged]
        assert (paid, chat.files.list(), chat.files.read("upload") == upload) == ([1], ["upload"], True)


@pytest.mark.slow
def test_a_replica_dies_at_any_moment_of_many_conversations(postgres, tmp_path):
    store, enough = postgres.new_database(), threading.Barrier(4, lambda: threading.Timer(0.03, kill, [first]).start())

    def converse(number):
        """Half use the plain routes, where only nginx could send a run again."""
        chat, acknowledged, after_the_kill = remote.session(id=f"chat-{number}"), [], 0
        chat.run("said = []")
        for turn in range(10_000):
            if turn == 3:
                enough.wait(60)
            code = f"said.append({turn})"
            if number % 2:
                is_kept = chat.run(code).status == "ok"
            else:
                is_kept = client.post(f"{url}/v1/sessions/{chat.id}/run", json={"code": code}).status_code == 200
            acknowledged += [turn] * is_kept
            if (after_the_kill := after_the_kill + (first.process.poll() is not None)) == 4:
                break
        said = chat.run("said").value
        assert said == sorted(set(said)) and set(acknowledged) <= set(said) and len(acknowledged) >= turn
        assert [each.code for each in chat.history()[2:-1]] == [f"said.append({n})" for n in said]

    with (
        replica("--store", store, "--history", 1000) as first,
        replica("--store", store, "--history", 1000) as second,
        balanced(tmp_path, first, second) as url,
        RemoteExecutor(url, token=TOKEN) as remote,
        httpx.Client(headers=AUTHORIZED, timeout=60) as client,
        ThreadPoolExecutor(4) as threads,
    ):
        list(threads.map(converse, range(4)))


def test_nginx_repeats_no_change_that_may_have_arrived(tmp_path, monkeypatch):
    def respond(request):
        if request.path == "/v1/info":
            return request.reply(body='{"sessions": "stored"}')
        if request.path.startswith("/v1/sessions/chat?"):
            info = '"id": "chat", "user": null, "serial": "1", "language": "python", "turn": 0, "paused": null'
            return request.reply(body=f'{{{info}, "has_plain_values": false}}')
        arrived.append(request.path)

    arrived = []
    monkeypatch.setattr(Handler, "do_PUT", Handler.handle_any, raising=False)
    with (
        serving(respond) as first,
        serving(respond) as second,
        balanced(tmp_path, first, second, options=" max_fails=0") as url,
    ):
        chat = RemoteExecutor(url, token=TOKEN).session(id="chat")
        for change in (lambda: chat.files.write("a", "1"), lambda: chat.rewind(0), chat.drop, chat.fork):
            with pytest.raises(SetupError, match="may or may not"):
                change()
        assert httpx.post(f"{url}/v1/sessions/chat/run", json={"code": "1"}).status_code == 502
        assert len(arrived) == 5
        # It repeats a PUT that it has read whole, which is why the client sends none for a file.
        httpx.put(f"{url}/v1/sessions/chat/files/a")
        assert len(arrived) == 7


def test_a_signed_store_from_the_environment_that_then_goes_away(postgres, monkeypatch):
    monkeypatch.setenv("WASM_SANDBOX_STORE", url := postgres.new_database())
    monkeypatch.setenv("WASM_SANDBOX_STORE_KEY", "a key\n")
    with replica() as server, RemoteExecutor(server.url, token=TOKEN) as remote:
        chat = remote.session(id="chat")
        chat.files.write("a", "1")
        with SessionStore(url, key="a key") as store:
            assert Sandbox(store=store).session(id="chat").files.read("a") == b"1"
        with psycopg.connect(postgres.url("postgres"), autocommit=True) as connection:
            connection.execute(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")
        for use in (chat.history, lambda: chat.run("1")):
            with pytest.raises(StoreError):
                use()
        response = httpx.post(f"{server.url}/v1/sessions/chat/run", json={"code": "1"}, headers=AUTHORIZED)
        assert (response.status_code, response.json()["error"], remote.run("2").value) == (500, "store", 2)


@contextmanager
def counting_relay(port):
    """Gives its own port, and a list of the sizes of all that comes back through it."""
    sizes = []

    def pump(source, sink, sizes):
        with suppress(OSError), source:
            while piece := source.recv(1 << 16):
                sizes.append(len(piece))
                sink.sendall(piece)
            sink.shutdown(socket.SHUT_RDWR)

    def accept():
        with suppress(OSError):
            while True:
                near, far = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
                for ends in ((near, far, []), (far, near, sizes)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=pump, args=ends, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield listener.getsockname()[1], sizes
        listener.shutdown(socket.SHUT_RDWR)


def test_a_replica_reads_only_what_it_lacks_and_resumes_anothers_pause(postgres):
    def bytes_read(code):
        sizes.clear()
        assert here.session(id="chat").run(code).error is None
        return sum(sizes)

    store, paid = postgres.new_database(), []
    tools = [Tool(lambda: paid.append(1), name="pay", needs_approval=True)]
    with (
        counting_relay(postgres.port) as (port, sizes),
        replica("--store", store.replace(f":{postgres.port}/", f":{port}/")) as watched,
        replica("--store", store) as second,
        RemoteExecutor(watched.url, token=TOKEN, tools=tools) as here,
        RemoteExecutor(second.url, token=TOKEN, tools=tools) as there,
    ):
        chat = there.session(id="chat")
        chat.run("import random; big = random.randbytes(5_000_000); open('a', 'wb').write(big[::-1]); n = 0")
        assert bytes_read("n += 1") > 10_000_000
        assert bytes_read("n += 1") < 50_000
        chat.run("n += 1")
        assert bytes_read("assert n == 3") < 1_000_000

        (call,) = chat.run("pay(); pay(); pay()").pending
        (call,) = here.session(id="chat").resume({call.id: True}).pending
        with pytest.raises(UsageError, match="other calls"):
            chat.resume(True)
        assert (chat.pending, paid) == ((call,), [1])
        chat.resume({call.id: True})
        assert (len(here.session(id="chat").resume(True).tool_calls), paid) == (1, [1, 1, 1])
