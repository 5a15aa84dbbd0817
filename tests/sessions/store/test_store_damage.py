"""What is read from a store is as hostile as a blob."""

import random
import tracemalloc
import zlib
from contextlib import suppress

import pytest
from stores import Place, numbers, ok

from wasm_sandbox import LoadError, Sandbox, SessionStore, StoreError
from wasm_sandbox.sessions.history import Event
from wasm_sandbox.sessions.store import contents, pages
from wasm_sandbox.sessions.store.objects import Batch, Reader
from wasm_sandbox.sessions.store.turns import read_turns

REFUSED = LoadError, StoreError
EACH_PAGE = "WHERE length(children) = 0 AND length(data) > 500"


def started(place, name="chat", user="al", **options):
    chat = place.sandbox(**options).session(id=name, user=user)
    chat.files.write("f", f"{user}'s {name}")
    return chat


def test_a_session_that_lost_its_serial_can_be_deleted_and_started_again(tmp_path):
    with SessionStore(tmp_path / "store") as store, Sandbox(store=store) as sandbox:
        sandbox.session(id="chat").files.write("f", "old")
        # Only SQLite lets a primary key be null.
        with store._database.transaction("write") as transaction:
            transaction.change("UPDATE sandbox_sessions SET serial = NULL")
        assert store.delete("chat")
        assert sandbox.session(id="chat").files.list() == []


def test_damaged_rows_are_refused_and_their_session_can_be_deleted(place):
    text = "'text'" if place.is_sqlite else "'text'::bytea"
    damages = [
        (f"UPDATE sandbox_contents SET data = ? {EACH_PAGE}", zlib.compress(bytes(4096))),
        (f"UPDATE sandbox_contents SET data = substr(data, 1, 99) {EACH_PAGE}",),
        (f"UPDATE sandbox_contents SET data = {text}",),
        (f"UPDATE sandbox_contents SET children = {text}",),
        (f"DELETE FROM sandbox_contents {EACH_PAGE}",),
        ("DELETE FROM sandbox_objects",),
        ("UPDATE sandbox_sessions SET record = substr(record, 1, 100)",),
        (f"UPDATE sandbox_sessions SET record = {text}",),
        ("UPDATE sandbox_sessions SET serial = 'other'",),
    ]
    writer, reader, store = place.sandbox(), place.sandbox(), place.store()
    for damage in damages:
        ok(writer.session(id="chat", user="al"), "n = 1")
        place.sql(*damage)
        with pytest.raises(LoadError, match=r"damaged|not a stored session"):
            reader.session(id="chat", user="al").run("n")
        assert store.delete("chat", "al")
        assert (store.usage("al"), place.count("objects")) == (0, 0)


def test_no_value_in_any_column_gives_another_kind_of_error(tmp_path):
    """Only SQLite lets a column hold a value of any type."""
    with Place(path := tmp_path / "chats.db") as place:
        started(place)
    whole = path.read_bytes()
    with Place(path) as place:
        tables = [name for (name,) in place.sql("SELECT name FROM sqlite_master WHERE type = 'table'")]
        columns = [
            (table, row[1])
            for table in tables
            if place.sql(f"SELECT 1 FROM {table}")
            for row in place.sql(f"PRAGMA table_info({table})")
        ]
    for table, column in columns:
        for value in ("CAST(x'1bff' AS TEXT)", "x'00'", "'a'", "9e999", "-1", str(2**63 - 1)):
            path.write_bytes(whole)
            with Place(path) as place:
                if (column, value.isdigit()) != ("id", False):
                    place.sql(f"UPDATE OR IGNORE {table} SET {column} = {value}")
            use_all(path)


def use_all(path):
    """Each step may be refused, but must not give wrong data or a foreign exception."""

    def read():
        chat = sandbox.session(id="chat", user="al")
        assert numbers(chat) == [0] or chat.files.read("f") == b"al's chat"

    with suppress(*REFUSED), SessionStore(path, wait=0.01) as store, Sandbox(store=store) as sandbox:
        for step in (
            store.list,
            read,
            lambda: sandbox.session(id="chat", user="al").files.write("g", "x"),
            lambda: store.prune(history=1),
            lambda: store.delete("chat", "al"),
        ):
            try:
                step()
            except REFUSED as error:
                assert str(error).isprintable()


def test_flipped_bytes_and_a_file_that_is_cut_off(tmp_path):
    with Place(path := tmp_path / "chats.db") as place:
        started(place)
    whole, chooser = path.read_bytes(), random.Random(0)
    used = [at for at, byte in enumerate(whole) if byte]
    for _ in range(100):
        damaged = bytearray(whole)
        for at in chooser.sample(used, 2):
            damaged[at] ^= 1 << chooser.randrange(8)
        path.write_bytes(damaged)
        use_all(path)
        for log in tmp_path.glob("*.db-*"):
            log.unlink()
    path.write_bytes(whole[:9000])
    with pytest.raises(StoreError, match="is damaged"):
        SessionStore(path)


ENDLESS = "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n FROM r) SELECT max(n) AS version FROM r"


@pytest.mark.parametrize(
    "statements",
    [
        ["DROP TABLE sandbox_format", f"CREATE VIEW sandbox_format AS {ENDLESS}"],
        [f"CREATE TRIGGER t AFTER INSERT ON SANDBOX_SESSIONS BEGIN SELECT * FROM ({ENDLESS}); END"],
    ],
    ids=["view", "trigger"],
)
def test_a_file_that_brings_an_endless_query(tmp_path, statements):
    with Place(tmp_path / "chats.db") as place:
        place.store()
        for statement in statements:
            place.sql(statement)
        with pytest.raises(StoreError, match="a view or a trigger"):
            place.store()


def test_one_damaged_session_does_not_stop_the_pruning_of_others(place):
    chats = [started(place, name) for name in "abc"]
    place.sql("UPDATE sandbox_sessions SET record = substr(record, 1, 100) WHERE name = 'b'")
    with pytest.raises(LoadError, match=r"1 damaged.*'b' of the user 'al'"):
        place.store().prune(history=1)
    assert [numbers(chats[0]), numbers(chats[2])] == [[1], [1]]


def forge(store, change, user="al"):
    """Changes the last turn or the record, with valid hashes, as anyone who can write to the database could."""
    records, batch = store._records, Batch(user)
    with store._database.transaction("write") as transaction:
        record = records.find(transaction, user, "chat")
        number, digest = record.turns[-1]
        changes = change(read_turns([digest], Reader(transaction, user))[digest], batch)
        forged = (
            record._replace(**changes)
            if isinstance(changes, dict)
            else record._replace(turns=[(number, changes.add_to(batch))])
        )
        batch.write(transaction, [each for each in forged.uses if each in batch._objects], ())
        transaction.change("UPDATE sandbox_sessions SET record = ? WHERE owner = ?", records._seal(forged), user)


def tree(batch, page, width=1):
    """Memory in which every page is that one."""
    digest = batch.add(page)
    for _ in range(4):
        digest = pages._add_node([digest] * width + [None] * (32 - width), batch)
    return digest


def files(batch, layout, sizes, digests):
    [template] = [node for node in layout.nodes if node.name == "f"]
    emptied = [node._replace(size=0) for node in layout.nodes]
    nodes = [template._replace(name=f"f{index}", size=size) for index, size in enumerate(sizes)]
    lists = [batch.add(b"", digests[start : start + 64]) for start in range(0, len(digests), 64)]
    return contents._add_with_json(layout._replace(nodes=[*emptied, *nodes]), lists, batch)


def test_forged_objects_are_refused_before_they_take_memory(place):
    ok(chat := started(place), "n = 1")
    layout, store = chat._state.read(with_memory=False).system.layout, place.store()

    def with_files(sizes, make):
        return lambda turn, batch: turn._replace(files=files(batch, layout, sizes, make(batch)))

    forgeries = {
        "4 GiB of pages": lambda turn, batch: turn._replace(pages=tree(batch, bytes(4096), 32)),
        "a page that is a bomb": lambda turn, batch: turn._replace(pages=tree(batch, bytes(30_000_000))),
        "a short page": lambda turn, batch: turn._replace(pages=tree(batch, b"x")),
        "a mask with no children": lambda turn, batch: turn._replace(pages=batch.add(b"\xff" * 4)),
        "memory over the limit": lambda turn, batch: turn._replace(machine=(2**32, turn.machine[1])),
        "no memory": lambda turn, batch: turn._replace(machine=(0, {}), pages=None),
        "other globals": lambda turn, batch: turn._replace(machine=(turn.machine[0], {"x": 1})),
        "a time with no date": lambda turn, batch: turn._replace(event=Event("run", 1e300)),
        "long code": lambda turn, batch: turn._replace(event=Event("run", 1, "x" * 1_000_000)),
        "a huge list of files": lambda turn, batch: turn._replace(files=batch.add(b"9" * 15, [batch.add(b"")])),
        "deep JSON": lambda turn, batch: turn._replace(files=batch.add(b"60000", [batch.add(b"[" * 60_000)])),
        "memory as files": lambda turn, batch: turn._replace(files=turn.pages),
        "a file over the limit": with_files([2**40], lambda batch: [batch.add(b"")]),
        "too many pieces": with_files([70_000], lambda batch: [batch.add(b"", [batch.add(bytes(65536))] * 9999)]),
        "small files that are not": with_files(
            [1] * 500, lambda batch: [batch.add(b"%65536d" % n) for n in range(500)]
        ),
        "too few contents": with_files([1, 1], lambda batch: [batch.add(b"x")]),
        "files as a pause": lambda turn, batch: {"pause": turn.files.hex()},
        "a short digest": lambda turn, batch: {"pause": "00"},
        "no turns": lambda turn, batch: {"turns": []},
        "too many turns": lambda turn, batch: {"turns": [(1, turn.add_to(batch))] * 1001},
        "memory with no guest": lambda turn, batch: {"guest": None},
        "an endless lifetime": lambda turn, batch: {"lifetime": 1e300},
    }
    [(whole,)] = place.sql("SELECT record FROM sandbox_sessions")
    for name, forgery in forgeries.items():
        forge(store, forgery)
        with Sandbox(store=store) as sandbox:
            sandbox.run("1")
            tracemalloc.start()
            try:
                with pytest.raises(LoadError):
                    sandbox.session(id="chat", user="al").run("n")
                    pytest.fail(name)
                assert tracemalloc.get_traced_memory()[1] < 15_000_000, name
            finally:
                tracemalloc.stop()
        place.sql("UPDATE sandbox_sessions SET record = ?", whole)
    # What is forged in the same way, but within the rules, is used.
    forge(store, with_files([1], lambda batch: [batch.add(b"x")]))
    assert ok(place.sandbox().session(id="chat", user="al"), "[n, open('f0').read()]") == [1, "x"]


@pytest.mark.parametrize("key", [None, "secret"])
def test_a_session_cannot_be_moved_to_another_user_or_id(place, key):
    started(place, key=key)
    sandbox = place.sandbox(key=key)
    for user, name in [("bo", "chat"), ("al", "other")]:
        place.sql("UPDATE sandbox_sessions SET owner = ?, name = ?", user, name)
        with pytest.raises(LoadError, match="damaged"):
            sandbox.session(id=name, user=user)
    place.sql("UPDATE sandbox_sessions SET owner = 'al', name = 'chat'")
    bos = started(place, user="bo", key=key)
    place.sql("UPDATE sandbox_sessions SET record = (SELECT record FROM sandbox_sessions WHERE owner = 'al')")
    with pytest.raises(LoadError, match="damaged"):
        bos.files.read("f")
    bos.delete()
    assert sandbox.session(id="chat", user="al").files.read("f") == b"al's chat"


def test_a_record_cannot_name_the_objects_of_another_user(place):
    started(place)
    started(place, user="bo")
    als = place.sandbox().session(id="chat", user="al")._state.record().turns
    forge(place.store(), lambda turn, batch: {"turns": als}, user="bo")
    with pytest.raises(LoadError, match="damaged"):
        place.sandbox().session(id="chat", user="bo").files.read("f")
    place.store().delete("chat", "bo")
    assert place.sandbox().session(id="chat", user="al").files.read("f") == b"al's chat"
    place.check_books()


def test_a_store_opens_only_with_its_key(place):
    """Otherwise a process could delete sessions, or take an id with one that no other process can read."""
    chat = started(place, key="secret")
    for key, message in [(None, "is signed. Pass its key"), ("wrong", "the key is wrong")]:
        with pytest.raises(LoadError, match=message):
            place.store(key=key, trusted=True)
    assert place.sandbox(key=b"secret").session(id="chat", user="al").files.read("f") == b"al's chat"
    record, store = chat._state.record(), place.store(key="secret")
    for key, message in [(None, "is not signed"), ("wrong", "the key is wrong")]:
        store._records._key = key
        place.sql("UPDATE sandbox_sessions SET record = ?", store._records._seal(record))
        with pytest.raises(LoadError, match=message):
            chat.history()


def test_a_key_does_not_vouch_for_a_store_that_was_made_with_none(place):
    place.store()
    with pytest.raises(LoadError, match="is not signed"):
        place.store(key="secret")
