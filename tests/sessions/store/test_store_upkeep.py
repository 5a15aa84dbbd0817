"""Listing, deleting, expiry, the bound on history, quotas and pruning."""

import asyncio
import os
import random
from datetime import timedelta

import pytest
from stores import Place, numbers, ok

from wasm_sandbox import ClosedError, StoreError, Tool, UsageError

LARGE = random.Random(0).randbytes(2_000_000)


def age(place, name, seconds):
    statement = "UPDATE sandbox_sessions SET updated = updated - ?, expires = expires - ? WHERE name = ?"
    place.sql(statement, seconds, seconds, name)


def names(store, *user):
    return [session.id for session in store.list(*user)]


def test_listing_and_deleting(place):
    sandbox, store = place.sandbox(tools=[Tool(lambda: 1, name="pay", needs_approval=True)]), place.store()
    first = sandbox.session(id="a", user="al")
    sandbox.session(id="a").files.write("f", "x")
    sandbox.session(id="%_?'é" * 40, user="bo")
    first.run("pay()")
    listed = [(each.user, each.id[:5], each.turn, each.is_paused, each.expires) for each in store.list()]
    assert listed == [("al", "a", 0, True, None), ("bo", "%_?'é", 0, False, None), (None, "a", 1, False, None)]
    assert [[each.user for each in store.list(user)] for user in ("al", None, "cy")] == [["al"], [None], []]
    assert store.list()[0].created < store.list()[0].updated
    assert [store.delete("a", user) for user in ("bo", "al", "al")] == [False, True, False]
    assert (store.usage("al"), names(store, None)) == (0, ["a"])
    place.check_books()

    async def twins():
        return len(await store.alist()), await store.adelete("a"), await store.ausage(), await store.aprune()

    assert asyncio.run(twins()) == (2, True, 0, 0)
    store.close()
    with pytest.raises(ClosedError):
        store.list()


def test_deleting_shrinks_the_file(tmp_path):
    def size():
        return sum(path.stat().st_size for path in tmp_path.iterdir())

    with Place(tmp_path / "chats.db") as place:
        chat, store = place.sandbox().session(id="chat"), place.store()
        chat.files.write("large", LARGE)
        ok(copy := chat.fork(id="copy"), "1")
        assert {path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {0o600}
        chat.delete()
        before = size()
        copy.delete()
        assert size() < before - len(LARGE)
        store.prune()
        assert size() < 200_000


def test_a_session_that_is_deleted_during_a_run_stays_deleted(place):
    sandbox, store = place.sandbox(), place.store()

    def replace_it():
        store.delete("chat")
        sandbox.session(id="chat")

    with pytest.raises(StoreError, match="was deleted"):
        sandbox.session(id="chat").run("replace_it()", tools=[replace_it])
    assert numbers(sandbox.session(id="chat")) == [0]
    place.check_books()


def test_expiry(place):
    sandbox, store = place.sandbox(expire_after=timedelta(hours=1)), place.store()
    chat, _ = sandbox.session(id="chat"), sandbox.session(id="idle")
    age(place, "chat", 3000)
    chat.files.write("f", "x")
    assert (listed := store.list()[0]).expires - listed.updated == timedelta(hours=1)
    age(place, "chat", 3000)
    assert names(store) == ["idle", "chat"]
    for name in ("chat", "idle"):
        age(place, name, 4000)
    assert names(store) == []
    for use in (chat.history, chat.files.list, lambda: chat.run("1"), lambda: chat.fork(id="copy")):
        with pytest.raises(StoreError, match="has expired"):
            use()
    assert sandbox.session(id="chat").files.list() == []
    assert place.count("sessions") == 1
    place.check_books()


def test_a_session_does_not_expire_in_the_middle_of_a_turn(place):
    sandbox, other, store = place.sandbox(expire_after=3600), place.sandbox(), place.store()

    def expire():
        age(place, "chat", 4000)
        return [store.prune(older_than=1), names(store), other.session(id="chat").files.list()]

    (chat := sandbox.session(id="chat")).files.write("f", "x")
    assert ok(chat, "expire()", tools=[expire]) == [0, ["chat"], ["f"]]
    assert numbers(chat) == [0, 1, 2]


def test_history_is_bounded(place):
    chat, store = place.sandbox(history=2).session(id="chat"), place.store()
    for _ in range(5):
        chat.files.write("f", os.urandom(100_000))
    assert numbers(chat) == [4, 5]
    assert 200_000 < store.usage() < 210_000
    with pytest.raises(UsageError, match="no turn 3"):
        chat.rewind(3)
    with pytest.raises(UsageError, match="no turn 3"):
        chat.fork(id="copy", turn=3)
    place.check_books()


def test_a_run_over_the_quota_rolls_back(place):
    def pay():
        calls.append(1)

    sandbox, calls = place.sandbox(quota_bytes=1_500_000, tools=[Tool(pay, needs_approval=True)]), []
    chat, grow = sandbox.session(id="chat", user="al"), "import os; n = 2; open('f', 'wb').write(os.urandom(2_000_000))"
    ok(chat, "n = 1")
    assert chat.run(f"pay(); {grow}").pending
    for result in (chat.resume(True), chat.run(grow), chat.run(f"{grow}; pay()")):
        assert (result.status, result.rolled_back, result.files, result.pending) == ("error", True, {}, ())
        assert "over the quota" in result.error
    with pytest.raises(StoreError, match="over the quota"):
        chat.files.write("f", LARGE)
    assert (calls, chat.pending, chat.files.list(), ok(chat, "n")) == ([1], (), [], 1)
    sandbox.session(id="chat", user="bo").files.write("f", LARGE[:1_400_000])
    place.check_books()


def test_a_user_over_the_quota_can_still_make_room(place):
    tools = [Tool(lambda: 1, name="pay", needs_approval=True)]
    chat = place.sandbox(tools=tools).session(id="chat")
    chat.files.write("f", LARGE)
    chat.run("pay()")
    sandbox = place.sandbox(quota_bytes=100_000)
    chat = sandbox.session(id="chat")
    for grow in (lambda: sandbox.session(id="new"), lambda: chat.fork(id="new")):
        with pytest.raises(StoreError, match="over the quota"):
            grow()
    chat.drop()
    chat.files.remove("f")
    chat.rewind(1)
    chat.delete()
    sandbox.session(id="new").files.write("f", "x")
    place.check_books()


def test_expired_sessions_give_way_at_the_quota(place):
    sandbox = place.sandbox(quota_bytes=2_500_000, expire_after=1000)
    old, chat, bos = (
        sandbox.session(id=name, user=user) for name, user in (("old", "al"), ("chat", "al"), ("b", "bo"))
    )
    for session in (old, bos):
        session.files.write("f", LARGE)
        age(place, session.id, 2000)
    # Half of it is shared with the session that has to go.
    chat.files.write("f", content := LARGE[:1_000_000] + LARGE[:1_000_000][::-1])
    with pytest.raises(StoreError, match="over the quota"):
        chat.files.write("g", LARGE)
    assert place.sandbox().session(id="chat", user="al").files.read("f") == content
    assert sorted(place.sql("SELECT name FROM sandbox_sessions")) == [("b",), ("chat",)]
    place.check_books()


def test_pruning(place):
    sandbox, store = place.sandbox(expire_after=1000), place.store()
    sessions = {"new": ("al", 0), "idle": ("al", 500), "expired": ("al", 2000), "bos": ("bo", 500)}
    for name, (user, _) in sessions.items():
        sandbox.session(id=name, user=user).files.write("f", name)
    for name, (_, seconds) in sessions.items():
        age(place, name, seconds)
    assert store.prune() == 1
    assert store.prune(older_than=timedelta(seconds=100), history=1, user="al") == 1
    assert names(store) == ["new", "bos"]
    assert [numbers(sandbox.session(id=each.id, user=each.user)) for each in store.list()] == [[1], [0, 1]]
    place.check_books()
