"""A turn costs what it changed, to store and to read."""

import random

import pytest
from stores import ok

from wasm_sandbox.sessions.store.objects import Reader

ROWS = "import os; n = 0; rows = [os.urandom(100).hex() for _ in range(15_000)]"
LARGE = random.Random(0).randbytes(3_000_000)


@pytest.fixture
def fetched(monkeypatch):
    """The size of each object that is read from a store."""
    sizes, get = [], Reader.get

    def counting(*arguments, **options):
        found = get(*arguments, **options)
        sizes.extend(len(item.data) for item in found.values())
        return found

    monkeypatch.setattr(Reader, "get", counting)
    return sizes


def test_a_small_change_adds_little(place):
    chat, store = place.sandbox().session(id="chat"), place.store()

    def growth(change, *arguments, **options):
        before = store.usage()
        change(*arguments, **options)
        return store.usage() - before

    assert growth(chat.files.write, "large", LARGE) > len(LARGE)
    assert growth(ok, chat, ROWS) > 1_500_000
    assert growth(ok, chat, "n += 1") < 300_000
    assert growth(ok, chat, "with open('large', 'ab') as file: file.write(b'more')") < 400_000
    assert growth(chat.files.write, "again", LARGE) < 5_000
    objects = place.count("objects")
    assert growth(chat.fork, id="copy") < 5_000
    assert place.count("objects") == objects
    place.check_books()


def test_users_share_only_the_guest(place):
    sandbox, store, counts = place.sandbox(), place.store(), []
    for user in ("al", "bo"):
        chat = sandbox.session(id="chat", user=user)
        chat.files.write("large", LARGE)
        ok(chat, f"me = {user!r}")
        assert store.usage(user) > len(LARGE)
        counts.append((place.count("guests"), place.count("guest_parts")))
    assert counts[0] == counts[1] > (0, 0)
    assert place.sql("SELECT sum(length(data)) FROM sandbox_contents")[0][0] > 2 * len(LARGE)
    place.check_books()
    store.delete("chat", "al")
    store.prune()
    assert ok(place.sandbox().session(id="chat", user="bo"), "[me, len(open('large', 'rb').read())]") == ["bo", 3e6]
    assert (place.count("guests"), place.count("guest_parts")) == counts[0]


def test_a_process_reads_only_what_it_lacks(place, fetched):
    first, second = place.sandbox(), place.sandbox()

    def read_by(sandbox, code, name="chat"):
        fetched.clear()
        ok(sandbox.session(id=name), code)
        return sum(fetched)

    first.session(id="chat").files.write("large", LARGE)
    read_by(first, ROWS)
    # Less than one page.
    assert read_by(first, "n += 1") < 4096
    assert read_by(second, "n += 1") > 6_000_000
    assert 4096 < read_by(first, "with open('large', 'ab') as file: file.write(b'more')") < 1_000_000
    assert 4096 < read_by(second, "assert n == 2") < 1_000_000
    assert second.session(id="chat").files.read("large") == LARGE + b"more"
    fork = second.session(id="chat").fork(id="copy")
    fetched.clear()
    assert ok(fork, "n") == 2
    assert sum(fetched) < 4096


def test_files_are_read_and_written_without_the_memory(place, fetched):
    ok(place.sandbox().session(id="chat"), ROWS)
    chat = place.sandbox().session(id="chat")
    chat.files.write("note", "hi")
    assert (chat.files.read("note"), len(chat.history()), chat.pending) == (b"hi", 3, ())
    assert sum(fetched) < 20_000
    assert ok(chat, "len(rows)") == 15_000
