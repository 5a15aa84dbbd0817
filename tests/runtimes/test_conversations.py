"""A stateful agent's sessions, from one turn of a conversation to the next."""

import asyncio
import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from agent_scripts import code, final, told
from replicas import TOKEN, replica
from support import python

from runtimes import Agent, CodeActRuntime, InMemoryMemory, ModelResponse, SQLiteMemory, paused
from wasm_sandbox import (
    ClosedError,
    ExecutorInfo,
    Limits,
    LoadError,
    ProcessExecutor,
    RemoteExecutor,
    Sandbox,
    SessionStore,
    Tool,
    UsageError,
)
from wasm_sandbox._support import seal, unseal
from wasm_sandbox.remote.client.api import Api
from wasm_sandbox.sessions.store.sqlite import SQLiteDatabase

HAS_N = "'n' in globals()"
LISTING = "import os; sorted(os.listdir())"
# An agent's runtime may serve other agents too.
STATEFUL = CodeActRuntime(stateful=True)


class Obedient:
    """Runs the user's message as Python. One that is a reply already is given as it is, and `|` parts the steps."""

    def __init__(self):
        self.prompts = []
        self.before_reply = lambda step: None

    async def complete(self, prompt, on_delta):
        self.prompts.append(prompt)
        asked = max(index for index, message in enumerate(prompt.messages) if message.role == "user")
        number = sum(message.role == "assistant" for message in prompt.messages[asked:])
        step = [*prompt.messages[asked].content.split(" | "), final("done")][number]
        await asyncio.to_thread(self.before_reply, step)
        return ModelResponse(step if step.startswith('{"type"') else code(step))


class Chat:
    def __init__(self, executor, *, runtime=STATEFUL, paid=None, **options):
        self.model, self.paid = Obedient(), [] if paid is None else paid
        self.memory = options.setdefault("memory", InMemoryMemory())
        self.conversation = options.pop("conversation", os.urandom(6).hex())
        pay = Tool(lambda amount: self.paid.append(amount) or amount, name="pay", needs_approval=True)
        self.agent = Agent(self.model, tools=[pay], runtime=runtime, executor=executor, **options)

    def twin(self, executor, **options):
        """The same conversation, as another replica has it."""
        return Chat(executor, **{"conversation": self.conversation, "memory": self.memory, "paid": self.paid} | options)

    def run(self, text, **fields):
        return self.agent.run(text, **{"user": "alice", "conversation": self.conversation} | fields)

    def say(self, text, **fields):
        result = self.run(text, **fields)
        assert result.status == "ok", result.output
        return result.output

    def resume(self, result, decisions=True):
        return self.agent.resume(result.state, decisions, user="alice")

    def notes(self):
        """What the model was told of the session since the last question."""
        messages = self.model.prompts[-1].messages
        asked = max(index for index, message in enumerate(messages) if message.role == "user")
        return " ".join(item.content for item in messages[asked:] if item.content.startswith("SESSION"))


@pytest.fixture(scope="module")
def executors(tmp_path_factory, postgres):
    folder = tmp_path_factory.mktemp("stores")
    with (
        Sandbox() as memory,
        Sandbox(store=folder / "a.db") as sqlite,
        SessionStore(postgres.new_database()) as store,
        Sandbox(store=store) as on_postgres,
        ProcessExecutor(workers=1) as workers,
        ProcessExecutor(workers=1, store=folder / "b.db") as stored_workers,
        replica("--store", folder / "c.db") as server,
        RemoteExecutor(server.url, token=TOKEN) as remote,
    ):
        yield {
            "memory": memory,
            "workers": workers,
            "sqlite": sqlite,
            "postgres": on_postgres,
            "stored workers": stored_workers,
            "server": remote,
        }


@pytest.fixture
def executor(request, executors):
    return executors[request.param]


def on(*names):
    return pytest.mark.parametrize("executor", names, indirect=True)


STORED = ("sqlite", "postgres", "stored workers", "server")
everywhere, in_a_store, both_ways = on("memory", "workers", *STORED), on(*STORED), on("memory", "sqlite")


@everywhere
def test_variables_and_files_last_and_removed_files_stay_removed(executor):
    chat = Chat(executor)
    first = chat.run(
        "import os; n += 1; os.remove('a'); open('c', 'w').write('3')", inputs={"n": 1}, files={"a": "", "b": ""}
    )
    second = chat.run("[n, sorted(os.listdir())]")
    assert (first.files, second.files, second.output) == ({"c": b"3"}, {}, '[2, ["b", "c"]]')
    assert 'Files in the current folder: "b", "c"' in chat.model.prompts[-1].system
    assert "from one message of the user to the next" in chat.model.prompts[-1].system
    assert chat.notes() == ""
    assert chat.say("[n, open('a').read()]", inputs={"n": 7}, files={"a": "again"}) == '[7, "again"]'


@on("memory", "sqlite", "server")
def test_what_comes_with_a_turn_that_runs_no_code_is_kept(executor):
    chat = Chat(executor)
    chat.say(final("Thanks"), inputs={"n": 1}, files={"a": "x"})
    assert chat.notes() == 'SESSION: Given with this message: the variable n (int), the file "a"'
    assert chat.say("open('a').read() * (n + 1)") == "xx"


def test_files_that_do_not_fit_are_reported_and_leave_the_session_whole():
    chat = Chat(Sandbox(limits=Limits(file_bytes=1000)), runtime=CodeActRuntime(stateful=True, max_repairs=0))
    chat.say("n = 1")
    assert "over the file_bytes limit" in chat.run("1", files={"a": bytes(2000)}).output
    assert chat.notes() == ""
    assert (chat.say("n"), chat.say(LISTING)) == ("1", "[]")


@on("memory", "sqlite", "server")
def test_no_two_users_or_conversations_share(executor):
    chat, long = Chat(executor), "x" * 300
    names = ["", ".", "a/b", "a%2Fb", "A/b", "a\n\0", "\ud83d\ude00", "😀", long, long + "y", "python:a"]
    pairs = [("alice", name) for name in names] + [(user, "a/b") for user in ("Alice", "alice:a", None)]
    for number, (user, name) in enumerate(pairs):
        assert chat.say(f"had = {HAS_N}; n = {number}; had", user=user, conversation=name) == "false"
    assert [chat.say("n", user=user, conversation=name) for user, name in pairs] == list(map(str, range(len(pairs))))


@both_ways
def test_a_run_with_no_conversation_keeps_nothing(executor):
    chat = Chat(executor)
    chat.say("n = 1", conversation=None)
    assert chat.say(HAS_N, conversation=None) == "false"


def test_agents_do_not_mix(executors):
    first = Chat(executors["memory"])
    first.say("n = 1")
    assert first.twin(executors["memory"], memory=InMemoryMemory()).say(HAS_N) == "false"
    stored = Chat(executors["sqlite"])
    stored.say("n = 1")
    assert stored.twin(executors["sqlite"], session_prefix="critic").say(HAS_N) == "false"
    assert stored.twin(executors["postgres"]).say(HAS_N) == "false"
    assert (first.say("n"), stored.say("n")) == ("1", "1")


def test_a_runtime_that_swaps_the_executor_gets_none_of_the_others_sessions(sandbox):
    class Swapping(CodeActRuntime):
        async def run(self, context, request):
            return await super().run(
                replace(context, executor=Sandbox()) if request.input == HAS_N else context, request
            )

    chat = Chat(sandbox, runtime=Swapping(stateful=True))
    assert [chat.say(text) for text in ("n = 1; n", HAS_N, "n")] == ["1", "false", "1"]


def test_with_a_store_it_lasts_across_a_restart(tmp_path):
    script = f"""
        import sys; sys.path.append({os.path.dirname(__file__)!r})
        from test_conversations import *
        chat = Chat(Sandbox(store="chats.db"), memory=SQLiteMemory("messages.db"), conversation="c")
        chat.say("n = 41", files={{"a": "x"}})
        open("state", "wb").write(chat.run("n += pay(1)").state)"""
    finished = python(script, cwd=tmp_path)
    assert finished.returncode == 0, finished.stderr
    chat = Chat(Sandbox(store=tmp_path / "chats.db"), memory=SQLiteMemory(tmp_path / "messages.db"), conversation="c")
    assert chat.agent.resume((tmp_path / "state").read_bytes(), True, user="alice").status == "ok"
    assert (chat.say("[n, open('a').read()]"), chat.paid, chat.notes()) == ('[42, "x"]', [1], "")


@in_a_store
def test_the_application_can_open_the_session(executor):
    chat = Chat(executor, conversation="orders/7 ü")
    assert chat.agent.session_id(chat.conversation) == "agent:python:orders%2F7%20%C3%BC"
    session = executor.session(id=chat.agent.session_id(chat.conversation), user="alice")
    session.files.write("upload", "x")
    chat.say("n = 1; open('out', 'w').write(open('upload').read())")
    assert ('"upload"' in chat.model.prompts[-1].system, session.files.read("out")) == (True, b"x")
    chat.say("n = 2")
    session.rewind(session.history()[-2])
    assert chat.say("n") == "1"
    session.delete()
    assert (chat.say(HAS_N), "python session was lost" in chat.notes()) == ("false", True)
    assert (chat.say(HAS_N), chat.notes()) == ("false", "")


class Older:
    """An executor of a third party, whose `describe` is silent on its sessions, and whose sessions have little."""

    def __init__(self):
        self.sandbox, self.made = Sandbox(), []
        self.execute = self.sandbox.execute

    def describe(self):
        return ExecutorInfo()

    def session(self, *, user, language):
        self.made.append(self.sandbox.session(user=user, language=language))
        return OlderSession(self.made[-1])

    def load(self, data, *, trusted, user):
        return OlderSession(self.sandbox.load(data, trusted=trusted, user=user))

    def closed(self):
        def is_closed(session):
            try:
                return not session.history()
            except ClosedError:
                return True

        return list(map(is_closed, self.made))


class OlderSession:
    def __init__(self, session):
        self._session = session

    def __getattr__(self, name):
        if name not in ("execute", "aresume", "pending", "save", "close"):
            raise AttributeError(name)
        return getattr(self._session, name)


def test_the_least_recently_used_is_closed_and_the_model_is_told_once():
    chat = Chat(executor := Older(), max_idle_conversations=2)
    for name in "abac":
        chat.say("n = 1", conversation=name)
    assert executor.closed() == [False, True, False]
    assert (chat.say(HAS_N, conversation="a"), chat.notes()) == ("true", "")
    assert chat.say(HAS_N, conversation="b") == "false"
    assert chat.notes().startswith("SESSION: The python session was lost. The variables and files from earlier")
    assert (chat.say(HAS_N, conversation="b"), chat.notes()) == ("false", "")


def test_a_session_in_use_is_not_closed(sandbox):
    chat = Chat(sandbox, runtime=CodeActRuntime(stateful=True, react=True), max_idle_conversations=0, max_steps=2)
    chat.model.before_reply = lambda step: step == "n + 1" and chat.run("2", conversation="other")
    assert chat.run("n = 1 | n + 1").output == "2"


def test_the_loss_is_told_even_if_the_turn_that_finds_it_fails(sandbox):
    (chat := Chat(sandbox)).say("n = 1")
    restarted = chat.twin(sandbox)
    with pytest.raises(UsageError):
        restarted.run("1", inputs={"not a name": 1})
    restarted.say("1")
    assert sum("was lost" in message.content for message in restarted.model.prompts[-1].messages) == 1


def test_replicas_with_no_store_say_what_they_lack(sandbox):
    (first := Chat(sandbox)).say("a = 1")
    (second := first.twin(sandbox)).say("n = 1")
    assert "was lost" in second.notes()
    assert (first.say(HAS_N), "ran in another session" in first.notes()) == ("false", True)
    assert (first.say("a"), first.notes()) == ("1", "")


@on("memory", "sqlite", "server")
def test_forgetting(executor):
    chat = Chat(executor)
    chat.say("n = 1", user="bob")
    chat.say("n = 1", files={"a": ""})
    waiting = chat.run("pay(1)")
    asyncio.run(chat.agent.aforget(user="alice", conversation=chat.conversation))
    with pytest.raises(LoadError, match="out of date"):
        chat.resume(waiting)
    assert (chat.say(HAS_N), len(chat.model.prompts[-1].messages), chat.say(LISTING)) == ("false", 1, "[]")
    assert (chat.say("n", user="bob"), chat.paid) == ("1", [])


def test_forgetting_leaves_nothing_in_the_store(tmp_path):
    with SessionStore(tmp_path / "chats.db") as store:
        chat = Chat(Sandbox(store=store))
        chat.say("n = 1")
        assert [item.id for item in store.list()] == [f"agent:python:{chat.conversation}"]
        chat.agent.forget(user="alice", conversation=chat.conversation)
        assert store.list() == []


@pytest.mark.parametrize(("executor", "is_kept"), [("memory", "false"), ("sqlite", "true")], indirect=["executor"])
def test_clearing_the_messages_ends_only_a_session_in_memory(executor, is_kept):
    (chat := Chat(executor)).say("n = 1")
    chat.memory.clear("alice", chat.conversation)
    assert (chat.say(HAS_N), chat.notes()) == (is_kept, "")


@both_ways
def test_another_language_starts_with_the_files_and_has_its_own_variables(executor):
    chat = Chat(executor)
    chat.say("import os; n = 1; os.remove('b')", files={"a": "x", "b": ""})
    read = "globalThis.n = 5; const fs = require('fs'); fs.readdirSync('.').join() + fs.readFileSync('a', 'utf8')"
    assert chat.say(code(read, "js")) == "ax"
    assert (chat.say(code("n", "js")), chat.say("n"), chat.notes()) == ("5", "1", "")


@on("memory", "sqlite", "server")
def test_turns_that_overlap_share_the_session(executor):
    chat, together = Chat(executor), threading.Barrier(4, timeout=60)
    chat.model.before_reply = lambda step: together.wait()
    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(chat.say, ["n = globals().get('n', 0) + 1; n"] * 4)) == ["1", "2", "3", "4"]
    chat.model.before_reply = lambda step: None
    assert (chat.say("n"), chat.notes()) == ("4", "")


@both_ways
def test_a_turn_that_is_stopped_leaves_the_session_usable(executor):
    chat, cancel = Chat(executor), threading.Event()
    chat.say("n = 1")
    stop = Tool(lambda: cancel.set(), name="stop")
    assert chat.run("n = 2; stop()\nwhile True: pass", tools=[stop], cancel=cancel).status == "cancelled"
    assert chat.say("n") == "1"


@everywhere
def test_a_pause_resumes_once_and_the_conversation_goes_on(executor):
    chat = Chat(executor)
    first = chat.run("n = pay(1) + pay(2)", files={"big": os.urandom(500_000)})
    assert (len(first.state) < 10_000) == (executor.describe().sessions == "stored")
    with pytest.raises(UsageError, match="resume takes no conversation"):
        chat.agent.resume(first.state, True, conversation="another")
    second = chat.resume(first)
    with pytest.raises(LoadError, match="out of date"):
        chat.resume(first)
    assert chat.resume(second).status == "ok"
    with pytest.raises(LoadError, match="out of date"):
        chat.resume(second)
    assert (chat.say("[n, len(open('big', 'rb').read())]"), chat.paid, chat.notes()) == ("[3, 500000]", [1, 2], "")


@everywhere
def test_of_two_that_resume_at_once_only_one_makes_the_call(executor):
    chat, together = Chat(executor), threading.Barrier(2, timeout=60)
    waiting = chat.run("pay(1)")
    # Replicas share only a store. With none, it is two threads of one agent.
    chats = [chat, chat.twin(executor) if executor.describe().sessions == "stored" else chat]

    def resume(each):
        together.wait()
        try:
            return each.resume(waiting).output
        except LoadError as error:
            return str(error).partition(":")[0]

    with ThreadPoolExecutor(2) as pool:
        assert (sorted(pool.map(resume, chats)), chat.paid) == (["1", "The paused run is out of date"], [1])
    assert [item.role for item in chat.memory.load("alice", chat.conversation)] == ["user", "assistant", "system"]


@everywhere
def test_a_new_turn_gives_up_the_paused_run(executor):
    chat = Chat(executor)
    chat.say("n = 1")
    waiting = chat.run("n = 2; pay(1)")
    assert (chat.say("n"), "approval to call pay, and was given up" in chat.notes()) == ("1", True)
    for each in (chat, chat.twin(executor)):
        with pytest.raises(LoadError, match="out of date"):
            each.resume(waiting)
    assert chat.paid == []


@both_ways
def test_a_new_turn_gives_up_a_pause_in_another_language(executor):
    chat = Chat(executor)
    waiting = chat.run(code("await pay({amount: 1})", "js"))
    assert (waiting.status, chat.say("1")) == ("paused", "1")
    with pytest.raises(LoadError, match="out of date"):
        chat.resume(waiting)
    assert (chat.say(code("2", "js")), chat.paid) == ("2", [])


@on("memory", "workers", "sqlite", "server")
def test_a_turn_under_way_is_not_frozen_by_anothers_pause(executor):
    chat, waiting = Chat(executor), []
    chat.model.before_reply = lambda step: step == "1 + 1" and waiting.append(chat.run("pay(1)"))
    assert (chat.say("1 + 1"), waiting[0].status) == ("2", "paused")
    with pytest.raises(LoadError, match="out of date"):
        chat.resume(waiting[0])


def test_a_conversation_goes_on_from_a_copy_and_comes_back(sandbox):
    (here := Chat(sandbox)).say("n = 1")
    there = here.twin(sandbox)
    again = there.resume(here.run("n += pay(1) + pay(2)"))
    assert here.resume(again).status == "ok"
    assert (here.say("n"), here.notes()) == ("4", "")
    assert there.resume(here.run("n += pay(3)")).status == "ok"
    assert (there.say("n"), there.notes(), here.paid) == ("7", "", [1, 2, 3])


@both_ways
def test_a_replica_with_messages_of_its_own_can_resume(executor):
    here = Chat(executor)
    there = here.twin(executor, memory=InMemoryMemory())
    assert [there.say(text) for text in "123"] == ["1", "2", "3"]
    assert there.resume(here.run("pay(4)")).output == "4"


def as_first_released(result):
    header, rest = unseal(result.state, paused.MAGIC, paused.FORMAT, None, "run")
    fields, sizes = json.loads(bytes(header))
    del fields["session"], fields["removed"]
    parts = [json.dumps([fields, sizes]).encode(), bytes(rest)]
    return replace(result, state=seal(paused.MAGIC, paused.FORMAT, parts, None))


@on("memory", "sqlite", "server")
def test_an_older_state_resumes_and_becomes_the_conversations_session_unless_it_has_one(executor, sandbox):
    old = Chat(sandbox)
    waiting, new = as_first_released(old.run("n = pay(1) + pay(2)")), old.twin(executor)
    assert new.resume(new.resume(waiting)).status == "ok"
    assert (new.say("n += 1; n"), new.notes()) == ("4", "")
    assert new.resume(new.resume(waiting)).status == "ok"
    assert new.say("n") == "4"


@pytest.mark.slow
def test_an_older_state_with_another_guest_does_not_lock_its_conversation_out_of_the_store(tmp_path):
    old = Chat(Sandbox(preload=["wave"]))
    old.say("n = 1")
    waiting = as_first_released(old.run("pay(1)"))
    new = old.twin(Sandbox(store=tmp_path / "chats.db"))
    assert new.agent.resume(waiting.state, True, user="alice", trusted=True).output == "1"
    restarted = old.twin(Sandbox(store=tmp_path / "chats.db"))
    assert (restarted.say(HAS_N), "was lost" in restarted.notes()) == ("false", True)


def test_a_state_that_refers_to_a_session_needs_that_session(executors):
    chat = Chat(executors["sqlite"])
    waiting = chat.run("pay(1)")
    for other, problem in (
        (chat.twin(executors["memory"]), "same store"),
        (chat.twin(executors["sqlite"], runtime=CodeActRuntime()), "stateful=True"),
        (chat.twin(executors["postgres"]), "out of date"),
    ):
        with pytest.raises(LoadError, match=problem):
            other.resume(waiting)
    assert chat.resume(waiting).output == "1"


@everywhere
@pytest.mark.parametrize("stateful", [False, True])
def test_an_agent_that_is_given_a_session_pauses_and_resumes_in_it(executor, stateful):
    where = {"id": os.urandom(6).hex()} if executor.describe().sessions == "stored" else {}
    with executor.session(user="alice", **where) as session:
        session.run("n = 1")
        chat = Chat(session, runtime=CodeActRuntime(stateful=stateful), conversation=None)
        waiting = chat.run("n += pay(2); n")
        assert (waiting.status, len(waiting.state) < 10_000, session.pending) == ("paused", True, waiting.pending)
        assert "Variables and files persist" in chat.model.prompts[-1].system
        with pytest.raises(LoadError, match="executor="):
            chat.twin(executor).resume(waiting)
        other = chat.twin(executor.session(user="alice", **where) if where else session)
        assert other.resume(waiting).output == "3"
        with pytest.raises(LoadError, match="out of date"):
            chat.resume(waiting)
        assert chat.run("pay(5)").status == "paused"
        with pytest.raises(UsageError, match="belongs"):
            chat.run("n", user="bob")
        assert session.pending
        assert (chat.say("n"), session.run("n").value, chat.paid) == ("3", 3, [2])


def test_a_server_with_no_store_works_as_an_executor_with_no_sessions():
    with replica() as server, RemoteExecutor(server.url, token=TOKEN) as remote:
        chat = Chat(remote, runtime=CodeActRuntime())
        assert chat.say("1 + 1") == "2"
        assert (chat.say("pay(1)"), "approv" in told(chat.model), chat.paid) == ("done", True, [])
        chat.agent.forget(conversation="c")
        for conversation in ("c", None):
            with pytest.raises(UsageError, match="needs an executor that has sessions"):
                (chat := Chat(remote)).run("1", conversation=conversation)
            assert not chat.model.prompts


@pytest.mark.parametrize("stateful", [False, True])
@pytest.mark.parametrize("conversation", [None, "c"])
def test_an_executor_that_does_not_say_that_it_has_sessions_still_pauses(stateful, conversation):
    chat = Chat(executor := Older(), runtime=CodeActRuntime(stateful=stateful), conversation=conversation)
    assert chat.resume(chat.run("n = pay(1); n")).output == "1"
    assert executor.closed() == [True]
    assert chat.say(HAS_N) == ("true" if stateful and conversation else "false")
    assert (chat.run("pay(2)").status, chat.say("3")) == ("paused", "3")


@on("sqlite", "stored workers", "server")
def test_nothing_blocks_the_event_loop(executor, monkeypatch):
    calls = []

    def watched(method):
        def call(*arguments, **options):
            calls.append(threading.get_ident())
            return method(*arguments, **options)

        return call

    monkeypatch.setattr(Api, "ask", watched(Api.ask))
    monkeypatch.setattr(SQLiteDatabase, "transaction", watched(SQLiteDatabase.transaction))
    chat = Chat(executor)

    async def converse():
        fields = {"user": "alice", "conversation": chat.conversation}
        await chat.agent.arun("pay(1)", files={"a": ""}, **fields)
        waiting = await chat.agent.arun("pay(2)", **fields)
        await chat.agent.aresume(waiting.state, True, user="alice")
        await chat.agent.aforget(**fields)

    asyncio.run(converse())
    assert (chat.paid, bool(calls), threading.get_ident() in calls) == ([2], True, False)


@pytest.mark.parametrize("option", [{"session_prefix": "a:b"}, {"session_prefix": ""}, {"max_idle_conversations": -1}])
def test_bad_options(sandbox, option):
    with pytest.raises(UsageError):
        Chat(sandbox, **option)


def test_a_user_that_a_store_cannot_name_is_refused_before_the_model_is_asked(executors):
    with pytest.raises(UsageError, match="user"):
        (chat := Chat(executors["sqlite"])).run("1", user="a" * 300)
    assert not chat.model.prompts
