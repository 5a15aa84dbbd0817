"""What the release stored opens whole in today's code, and goes on from where it was."""

import hashlib
import json
import random
import shutil
import subprocess
import sys

import pytest
import released
from released_store import (
    CONVERSATIONS,
    FILES,
    KEY,
    RECORDED,
    USER,
    agent_scripts,
    pending,
    resumed,
    tools,
    writable_mounts,
)

from runtimes import Agent, Message, ScriptedModel, SQLiteMemory
from wasm_sandbox import AuditLog, LoadError, Mount, Sandbox
from wasm_sandbox.cli.main import main

READ_STATE = """
import hashlib
files = {name: hashlib.sha256(open("/work/" + name, "rb").read()).hexdigest() for name in names}
[account.cents, str(price * 3), large == list(range(200_000)), next(squares), random.random(), list(reader.read(2)),
 database.execute("select * from item").fetchall(), os.getcwd(), sorted(os.listdir("/work")), open("/tmp/scratch").read(), files]
"""


@pytest.fixture(scope="module")
def stored():
    return released.files_written_by(released.STORE)


@pytest.fixture
def facts(stored):
    return json.loads((stored / "facts.json").read_text())


@pytest.fixture
def calls():
    return []


@pytest.fixture
def load(stored, calls):
    with Sandbox(tools=tools(calls), mounts=[Mount(stored / "data", "/data")]) as sandbox:
        yield lambda name, **options: sandbox.load((stored / name).read_bytes(), **options)


def assert_is_whole(session):
    result = session.run(READ_STATE, inputs={"names": list(FILES)})
    assert result.value == [
        1250,
        "59.97",
        True,
        1,
        random.Random(7).random(),
        [10, 11],
        [["tea"], ["茶"]],
        "/work/notes",
        ["data.bin", "empty", "hollow", "notes", "shop.db"],
        "kept",
        {name: hashlib.sha256(content).hexdigest() for name, content in FILES.items()},
    ], result.error


@pytest.mark.parametrize(("name", "options"), [("whole", {"trusted": True}), ("signed", {"key": KEY, "user": USER})])
def test_a_session_opens_whole_and_goes_on(load, sandbox, name, options):
    session = load(name, **options)
    assert_is_whole(session)
    assert session.run("account.cents = 0\nraise SystemExit(os._exit(1))").rolled_back
    result = session.run("account.cents += look_up('rate'); open('new.txt', 'w').write('new'); print('done')")
    assert (result.stdout, result.files) == ("done\n", {"notes/new.txt": b"new"})
    again = sandbox.load(session.save(key="another"), key="another", user=options.get("user"))
    assert again.fork().run("account.cents, next(squares), open('new.txt').read()").value == [1253, 4, "new"]


@pytest.mark.parametrize(
    ("name", "options"),
    [("whole", {}), ("signed", {"key": "wrong", "user": USER}), ("signed", {"key": KEY, "user": "mallory"})],
)
def test_a_session_is_still_refused_to_whoever_the_release_refused_it(load, name, options):
    with pytest.raises(LoadError):
        load(name, **options)


def test_a_compact_blob_is_refused_until_the_release_has_made_it_whole(load, stored, sandbox):
    """The release promised no more: a compact blob lacks its guest, and only its own build opens it."""
    with pytest.raises(LoadError, match="compact"):
        load("compact", trusted=True)
    script = (
        "import sys, wasm_sandbox; sys.stdout.buffer.write(wasm_sandbox.Sandbox().load(sys.stdin.buffer.read()).save())"
    )
    command, compact = [sys.executable, "-P", "-c", script], (stored / "compact").read_bytes()
    whole = subprocess.run(command, input=compact, env=released.environment(), stdout=subprocess.PIPE, check=True)
    assert_is_whole(sandbox.load(whole.stdout, trusted=True))


def test_a_session_brings_its_packages(load):
    code = "import dateutil.relativedelta as later; str(day + later.relativedelta(years=1))"
    assert load("packages", key=KEY).run(code).value == "2025-02-28 00:00:00"


def test_a_paused_session_makes_only_the_calls_that_waited(load, facts, calls):
    session = load("paused", key=KEY, user=USER)
    assert pending(session) == facts["paused"]
    (first, *_), (second, *_) = facts["paused"]
    result = session.resume({first: True, second: True})
    assert result.value == [["paid 30", "paid 7"], *facts["noted"], "tea 3", 1250], result.error
    assert result.stdout == "after\n"
    assert sorted(calls) == [["pay", 7, second], ["pay", 30, first]]
    assert_is_whole(session)


def test_a_paused_session_can_be_refused(load, calls):
    session = load("paused", key=KEY, user=USER)
    assert "too much" in session.resume({call.id: "too much" for call in session.pending}).error
    assert calls == []


def test_a_paused_session_saves_its_writes_to_a_copy_of_its_mounts(stored, calls, tmp_path):
    copy = shutil.copytree(stored / "writable", tmp_path / "copy")
    with Sandbox(tools=tools(calls), mounts=writable_mounts(copy)) as sandbox:
        result = sandbox.load((stored / "writing").read_bytes(), key=KEY).resume(True)
    assert result.value == ["kept", "old+"], result.error
    assert [call[:2] for call in calls] == [["pay", 5]]
    on_the_host = {path.relative_to(copy).as_posix(): path.read_text() for path in copy.glob("*/*")}
    assert on_the_host == {"draft/old.txt": "old", "out/old.txt": "old+", "out/paid.txt": "paid 5"}


def test_javascript_sessions_open_and_go_on(load, facts, calls):
    assert load("js", key=KEY).run("[String(seen.get('é')), next()]").value == [str(2**70), 2]
    session = load("js-paused", key=KEY)
    assert pending(session) == facts["js-paused"]
    assert session.resume(True).value == [3, "paid 2"]
    assert calls == [["pay", 2, facts["js-paused"][0][0]]]
    assert session.run("next()").value == 3


@pytest.mark.parametrize("name", agent_scripts())
def test_a_paused_agent_goes_on_as_it_does_under_the_release(stored, facts, calls, name):
    (runtime, _), expected, model = agent_scripts()[name], facts[f"agent-{name}"], ScriptedModel(["Paid."])
    ((call_id, *_),) = expected.pop("pending")
    agent = Agent(model, tools=tools(calls), runtime=runtime, state_key=KEY)
    assert resumed(agent, model, (stored / f"agent-{name}").read_bytes()) == expected
    assert expected["ending"] == ["ok", "Paid.", 3, 32]
    assert calls == [["pay", 30, call_id]]


def records(log):
    return {record["user"]: record for record in map(json.loads, log.read_bytes().splitlines())}


def replay(stored, log, record):
    return main(["replay", str(log), "--id", record["id"], "--mount", f"{stored / 'data'}:/data"])


@pytest.mark.parametrize("name", RECORDED)
def test_an_audit_record_replays(stored, capsys, name):
    record = records(log := stored / "audit.jsonl")[name]
    assert record["status"] == ("error" if name == "failure" else "ok")
    assert replay(stored, log, record) == 0, capsys.readouterr().err
    assert record["stdout"]
    assert capsys.readouterr().out.startswith(record["stdout"])


def test_the_record_of_a_sessions_run_is_refused_as_under_any_other_build(stored, capsys):
    assert replay(stored, stored / "audit.jsonl", records(stored / "audit.jsonl")["session"]) == 2
    assert "build" in capsys.readouterr().err


def test_an_audit_log_is_appended_to_with_the_same_fields(stored, tmp_path):
    shutil.copy(stored / "audit.jsonl", log := tmp_path / "audit.jsonl")
    with Sandbox(tools=tools([]), audit=AuditLog(log, full=True)) as sandbox:
        sandbox.run(RECORDED["failure"], user="today")
    assert log.read_bytes().startswith((stored / "audit.jsonl").read_bytes())
    old, new = records(log)["failure"], records(log)["today"]
    assert old.keys() <= new.keys()
    for old_call, new_call in zip(old["tool_calls"], new["tool_calls"], strict=True):
        assert old_call.keys() <= new_call.keys()
        assert (old_call["decision"], old_call["outcome"]) == (new_call["decision"], new_call["outcome"])
    assert replay(stored, log, old) == replay(stored, log, new) == 0


def test_a_memory_opens_whole_and_goes_on(stored, tmp_path):
    memory = SQLiteMemory(shutil.copy(stored / "memory.db", tmp_path))
    assert {key: memory.load(*key) for key in CONVERSATIONS} == CONVERSATIONS
    Agent(model := ScriptedModel(["Vier."]), memory=memory).run("Und jetzt?", user=USER, conversation="1")
    asked = [*CONVERSATIONS[USER, "1"], Message("user", "Und jetzt?")]
    assert list(model.prompts[0].messages) == asked
    assert memory.load(USER, "1") == [*asked, Message("assistant", "Vier.")]
