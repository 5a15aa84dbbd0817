"""A store that is full, locked or gone gives a clear error, and leaves the last turn whole."""

import os
import shutil
import signal
import traceback
from contextlib import contextmanager

import pytest
from databases import postgres_server
from stores import Place, hear, numbers, ok

from wasm_sandbox import LoadError, SessionStore, StoreError, Tool
from wasm_sandbox.sessions.store.sqlite import SQLiteDatabase

GROW = "import os; n = 2; data = os.urandom(1_000_000)"


@contextmanager
def full(place):
    if place.is_sqlite:
        begin = SQLiteDatabase._begin

        def with_no_more_pages(self, connection, mode):
            connection.execute("PRAGMA max_page_count = 1")
            return begin(self, connection, mode)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(SQLiteDatabase, "_begin", with_no_more_pages)
            yield
    else:
        # The server's disk has room. A trigger gives the error that it would give, late in the transaction.
        place.sql("CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END'")
        place.sql("CREATE TRIGGER t BEFORE INSERT ON sandbox_contents FOR EACH ROW EXECUTE FUNCTION f()")
        yield
        place.sql("DROP FUNCTION f CASCADE")


def test_full(place):
    chat = place.sandbox(lease=0.2).session(id="chat")
    ok(chat, "n = 1")
    with full(place):
        with pytest.raises(StoreError, match=r"is full\. The code has run.*mail"):
            chat.run(f"mail(); {GROW}", tools=[Tool(lambda: 1, name="mail")])
        with pytest.raises(StoreError, match="is full"):
            chat.files.write("f", os.urandom(1_000_000))
        assert (numbers(chat), chat.files.list(), ok(chat.fork(), "n")) == ([0, 1], [], 1)
    assert ok(place.sandbox().session(id="chat"), "n") == 1
    place.check_books()


def test_a_file_that_the_system_will_not_let_grow(tmp_path):
    script = """
        import resource
        chat = opened(lease=0.2).session(id="chat")
        chat.files.write("f", "old")
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, -1))
        try:
            chat.files.write("f", os.urandom(5_000_000))
        except StoreError as error:
            say(error)
        say(chat.files.read("f"))
        chat.files.write("f", "new")
        say("done")"""
    with Place(tmp_path / "chats.db") as place:
        process = place.process(script)
        assert "may be full" in hear(process)
        assert (hear(process), hear(process)) == ("b'old'", "done")
        assert place.sandbox().session(id="chat").files.read("f") == b"new"
        place.check_books()


def test_locked(place):
    chat, store = place.sandbox(wait=0.1).session(id="chat"), place.store(wait=0.1)
    ok(chat, "n = 1")
    with place.locked():
        for change in (lambda: chat.run("n = 2"), lambda: chat.fork(id="copy"), lambda: store.delete("chat")):
            with pytest.raises(StoreError, match=r"is locked.* 0\.1 s"):
                change()
        assert (numbers(chat), len(place.store(wait=0.1).list())) == ([0, 1], 1)
    assert ok(chat, "n") == 1


def test_an_approved_call_is_not_made_unless_the_store_has_noted_it(place):
    def pay():
        calls.append(1)

    calls = []
    chat = place.sandbox().session(id="chat", tools=[Tool(pay, needs_approval=True)])
    chat.run("pay()")
    if place.is_sqlite:
        place.sql("CREATE TRIGGER t BEFORE UPDATE OF record ON sandbox_sessions BEGIN SELECT RAISE(FAIL, 'no'); END")
    else:
        place.sql("ALTER TABLE sandbox_sessions ADD CONSTRAINT t CHECK (is_paused = 1)")
    with pytest.raises(StoreError):
        chat.resume(True)
    assert (calls, len(chat.pending)) == ([], 1)
    place.sql("DROP TRIGGER t" if place.is_sqlite else "ALTER TABLE sandbox_sessions DROP CONSTRAINT t")
    assert (chat.resume(True).status, calls) == ("ok", [1])


@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_file_that_is_gone(tmp_path, is_replaced):
    def take_away():
        shutil.move(folder, tmp_path / "moved")
        folder.mkdir()
        if is_replaced:
            place.sandbox().session(id="other")

    (folder := tmp_path / "data").mkdir()
    with Place(folder / "chats.db") as place:
        sandbox = place.sandbox()
        (chat := sandbox.session(id="chat")).files.write("f", "x")
        for use in (lambda: chat.run("take_away()", tools=[take_away]), chat.history, lambda: sandbox.session(id="b")):
            with pytest.raises(StoreError, match="is gone"):
                use()
        sandbox.close()
        assert [each.id for each in place.store().list()] == ["other"] if is_replaced else not os.listdir(folder)
    with Place(tmp_path / "moved" / "chats.db") as place:
        assert numbers(place.sandbox().session(id="chat")) == [0, 1]


def test_a_server_that_stops_and_comes_back():
    # Its own server, since other tests hold connections to the shared one.
    with postgres_server() as server, Place(server.new_schema().replace("tests@", "tests:hunter2@")) as place:
        chat, idle = place.sandbox(lease=0.2).session(id="chat"), place.store()
        ok(chat, "n = 1")
        stop = Tool(lambda: server.stop(), name="stop")
        for use in (lambda: chat.run("n = 2; stop()", tools=[stop]), lambda: chat.run("n = 3"), place.store):
            with pytest.raises(StoreError, match=r"postgresql://127\.0\.0\.1:\d+/\w+ cannot be reached") as raised:
                use()
            assert "hunter2" not in "".join(traceback.format_exception(raised.value, limit=0)) + repr(idle)
        server.start()
        assert ok(chat, "n") == 1
        assert idle.list()[0].turn == 2
        place.check_books()


def test_a_server_that_is_frozen(postgres, monkeypatch):
    def freeze():
        others = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'store'"
        for (pid,) in place.sql(others):
            os.kill(pid, signal.SIGSTOP)
            place.callback(os.kill, pid, signal.SIGCONT)

    monkeypatch.setattr("wasm_sandbox.sessions.store.postgres._ANSWER_SECONDS", 1)
    with (
        Place(url := postgres.new_database()) as place,
        SessionStore(f"{url}?application_name=store", wait=0.1) as store,
    ):
        with (
            pytest.raises(StoreError, match=r"did not answer within 1\.1 s"),
            store._database.transaction("read") as transaction,
        ):
            freeze()
            transaction.now()
        assert store.list() == []


def test_what_is_no_store(place):
    if place.is_sqlite:
        with pytest.raises(StoreError, match="cannot be opened: No such file"):
            place.store(create=False)
        assert not os.path.exists(place.url)
    place.sql("CREATE TABLE mine (n INTEGER)")
    with pytest.raises(StoreError, match="is not a session store"):
        place.store(create=False)
    store = place.store()
    place.sql("DROP TABLE sandbox_sessions")
    with pytest.raises(StoreError, match="is damaged"):
        store.list()
    place.sql("ALTER TABLE sandbox_format DROP COLUMN seal")
    place.sql("UPDATE sandbox_format SET version = 2")
    with pytest.raises(LoadError, match="format 2, which needs a newer"):
        place.store()
    for damage in ("UPDATE sandbox_format SET version = 0", "DELETE FROM sandbox_format"):
        place.sql(damage)
        with pytest.raises(StoreError, match="is damaged"):
            place.store()


def test_paths_that_hold_no_database(tmp_path):
    (notes := tmp_path / "notes.txt").write_text("my notes\n" * 100)
    for path, message in [
        (notes, "not a SQLite file"),
        (tmp_path, "cannot be"),
        (tmp_path / "a" / "b", "No such file"),
    ]:
        with pytest.raises(StoreError, match=message):
            SessionStore(path)
    assert (os.listdir(tmp_path), notes.read_text()) == (["notes.txt"], "my notes\n" * 100)
