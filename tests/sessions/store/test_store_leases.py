"""The moments that real processes meet only by chance."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from stores import numbers, ok
from support import eventually

from wasm_sandbox import StoreError


def test_the_write_itself_refuses_a_holder_that_has_not_noticed_its_loss(place):
    def lose_it():
        place.sql("UPDATE sandbox_sessions SET lease_until = 0")
        ok(other, "n = 'other'")

    # Its lease is so long that no renewal tells it first.
    chat, other = place.sandbox(lease=3600).session(id="chat"), place.sandbox().session(id="chat")
    ok(chat, "n = 1")
    with pytest.raises(StoreError, match="taken the session 'chat' over"):
        chat.run("n = 'late'; lose_it()", tools=[lose_it])
    assert (numbers(chat), ok(chat, "n")) == ([0, 1, 2], "other")
    place.check_books()


def test_one_that_waits_goes_before_the_holders_next_turn(place, monkeypatch):
    def let_another_wait():
        pool.submit(other.files.write, "waiter", "")
        eventually(lambda: place.sql("SELECT 1 FROM sandbox_sessions WHERE waiter IS NOT NULL"))

    monkeypatch.setattr("wasm_sandbox.sessions.store.lease._PLACE_SECONDS", 3600)
    chat, other = place.sandbox().session(id="chat"), place.sandbox().session(id="chat")
    with ThreadPoolExecutor(1) as pool:
        ok(chat, "let_another_wait()", tools=[let_another_wait])
        chat.files.write("holder", "")
    assert [turn.path for turn in chat.history()[2:]] == ["waiter", "holder"]


def test_a_waiter_that_gave_up_does_not_keep_its_place(place):
    def let_another_give_up():
        with pytest.raises(StoreError, match="is busy"):
            other.files.write("waiter", "")

    chat, other = place.sandbox().session(id="chat"), place.sandbox(wait=0.3).session(id="chat")
    ok(chat, "let_another_give_up()", tools=[let_another_give_up])
    chat.files.write("holder", "")
    assert chat.files.list() == ["holder"]
