import json

import httpx
import pytest
from agent_scripts import code, codeact, final, told
from replicas import AUTHORIZED, TOKEN, replica

from runtimes import paused
from wasm_sandbox import CodeExecutionRequest, Mount, ProcessExecutor, RemoteExecutor, Tool
from wasm_sandbox._support import seal, unseal
from wasm_sandbox.remote.client import relayed
from wasm_sandbox.remote.protocol import messages

GIVEN = {"a": "1", "d/b": "2"}
PAY = Tool(lambda: None, name="pay", needs_approval=True)


@pytest.mark.parametrize(
    ("step", "removed", "written"),
    [
        ("", (), []),
        ("os.remove('a')", ("a",), []),
        ("os.remove('a'); 1 / 0", ("a",), []),
        ("shutil.rmtree('d'); os.rename('a', 'z')", ("a", "d/b"), ["z"]),
        ("os.rename('d', '/tmp/d')", ("d/b",), []),
        ("os.remove('a'); open('a', 'w').write('1')", (), []),
        ("open('new', 'w').close(); os.remove('new')", (), []),
        ("os.remove('a'); os.mkdir('a'); open('a/c', 'w').close()", ("a",), ["a/c"]),
        ("shutil.rmtree('d'); open('d', 'w').close()", ("d/b",), ["d"]),
        ("os.remove('a'); os.symlink('d/b', 'a')", ("a",), []),
    ],
)
def test_what_counts_as_removed(sandbox, step, removed, written):
    result = sandbox.run(f"import os, shutil; {step}", files=GIVEN)
    assert (result.removed_files, list(result.files)) == (removed, written)


@pytest.mark.parametrize("place", ["/work", "/work/d"])
def test_only_files_in_memory_count(sandbox, tmp_path, place):
    (tmp_path / "host").touch()
    fields = {"files": GIVEN, "mounts": [Mount(tmp_path, place, "overlay")]}
    assert sandbox.run(f"import os; os.remove('{place}/host')", **fields).removed_files == ()
    assert sandbox.run("import os; os.remove('d/b')", **fields).removed_files == ("d/b",)


def test_a_session_lists_a_removal_once_and_only_when_it_is_kept(sandbox):
    session = sandbox.session(tools=[PAY])
    session.run("import os", files=GIVEN)
    assert session.run("os.remove('a'); os.abort()").removed_files == ()
    assert session.run("os.remove('a'); pay()").removed_files == ()
    assert session.resume(True).removed_files == ("a",)
    assert session.run("os.listdir()").removed_files == ()


def test_from_a_worker_and_a_server():
    request = CodeExecutionRequest("import os; os.remove('a')", files=GIVEN)
    with ProcessExecutor() as executor:
        assert executor.execute(request).removed_files == ("a",)
    with replica() as server, RemoteExecutor(server.url, token=TOKEN) as executor:
        assert executor.execute(request).removed_files == ("a",)
        body = {"code": request.code, "files": {"a": ""}}
        answer = httpx.post(f"{server.url}/v1/run", headers=AUTHORIZED, json=body, timeout=60)
        assert answer.json()["removed_files"] == ["a"]


@pytest.mark.parametrize("names", [None, ["../a"], ["/a"], ["a/./b"], [""]])
def test_a_peer_may_leave_them_out_but_may_not_name_other_places(monkeypatch, names):
    def result(self, message):
        fields = json.loads(messages.encode(message))
        del fields["removed_files"]
        fields |= {"removed_files": names} if names else {}
        return real(self, messages.decode(json.dumps(fields).encode(), messages.FROM_HOST))

    real = relayed.RelayedRun._result
    monkeypatch.setattr(relayed.RelayedRun, "_result", result)
    with ProcessExecutor() as executor:
        outcome = executor.execute(CodeExecutionRequest("1"))
    assert (outcome.status, outcome.removed_files) == ("crashed" if names else "ok", ())


@pytest.mark.parametrize("stateful", [False, True])
def test_an_agents_removed_files_stay_removed(stateful):
    steps = [
        "open('made', 'w').close()",
        "import os; os.remove('made'); os.remove('a'); os.remove('back')",
        "open('back', 'w').write('new')",
        "import os; ' '.join([*sorted(os.listdir()), open('back').read()])",
    ]
    agent, _ = codeact(map(code, steps), react=True, max_steps=4, stateful=stateful)
    result = agent.run("q", files={"/work/a": "", "./back": "old", "kept": ""})
    assert (result.output, result.files) == ("back kept new", {"back": b"new"})


def test_they_stay_removed_across_a_pause():
    steps = ["import os; os.remove('a')", "import os; os.remove('b'); pay()", "import os; ' '.join(os.listdir())"]
    agent, model = codeact([*map(code, steps), final("")], react=True, tools=[PAY])
    state = agent.run("q", files=dict.fromkeys("abc", "")).state
    assert agent.resume(state, True).status == "ok"
    assert json.loads(told(model).removeprefix("CODE_RESULT: "))["result"] == "c"

    header, rest = unseal(state, paused.MAGIC, paused.FORMAT, None, "run")
    fields, sizes = json.loads(bytes(header))
    assert fields.pop("removed") == ["a"]
    older = seal(paused.MAGIC, paused.FORMAT, [json.dumps([fields, sizes]).encode(), bytes(rest)], None)
    assert paused.decode(older, None)[0].removed == []
