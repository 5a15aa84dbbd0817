"""A store in which any cell is changed, any row is lost, or an object is forged and its digests are made anew.

Oracle: a session reads as it was stored, or gives LoadError or StoreError, and never other data unless it is
forged. A change to it works or gives one of those. It can always be deleted, and then its name can be used again.
"""

from contextlib import suppress
from functools import cache
from itertools import permutations
from sqlite3 import IntegrityError

from choices import Choices, random_inputs

from targets._documents import Document, as_json, damaged
from targets._store import ADDRESSES, ROOM, TABLES, Scene
from wasm_sandbox import LoadError, StoreError
from wasm_sandbox.errors import OverQuota
from wasm_sandbox.sessions.store.objects import Batch, Reader
from wasm_sandbox.sessions.work import files_in

OBJECTS, RECORDS, *_ = COVERS = [
    f"wasm_sandbox/sessions/store/{name}.py"
    for name in ("objects", "records", "pages", "contents", "turns", "store", "lease")
]
FAULTS = [
    (OBJECTS, " and _digest(self._owner, children, found[digest].data) == digest", ""),
    (OBJECTS, "if found.keys() != set(wanted):", "if False:"),
    (RECORDS, "            require(record.address == address)\n        return record", "        return record"),
]
LONGEST, QUICK_CASES = 24, 100
VALUES = [None, 0, 1, -1, 2**63 - 1, 0.5, 1e308, "", "ann", "b", b"", bytes(32), b"\xff"]


@cache
def sound_store():
    """Each table's columns and rows, and the model of them."""
    scene = Scene()
    steps = [
        (0, Scene.write, b"\0\2"),
        (0, Scene.run, b"\1\0\1"),
        (0, Scene.fork, b"\1\2"),
        (0, Scene.pause_or_drop, b""),
    ]
    steps += [(1, Scene.write, b"\1\3"), (2, Scene.write, b"\0\4"), (2, Scene.run, b"\1\0\2")]
    for index, step, script in steps:
        scene.step_on(scene.processes[0], ADDRESSES[index], step, Choices(script))
    tables = {}
    for table in (f"sandbox_{name}" for name in TABLES):
        rows = scene.raw.execute(f"SELECT * FROM {table} ORDER BY rowid")
        tables[table] = [column[0] for column in rows.description], rows.fetchall()
    assert len(scene.model) == len(ADDRESSES)
    return tables, scene.model


def seeds():
    """Chance seldom gives an object the content of another of its size, which only its digest tells apart."""
    tables, _ = sound_store()
    columns, rows = tables["sandbox_contents"]
    table, column = list(tables).index("sandbox_contents"), columns.index("data")
    # One damage, where it goes, that it copies another row's cell, which row, and the session to read.
    swaps = [
        bytes([0, table, index, column, 1, other, address])
        for (index, row), (other, other_row) in permutations(enumerate(rows), 2)
        if len(row[column]) == len(other_row[column]) and row[column] != other_row[column]
        for address in range(len(ADDRESSES))
    ]
    return [*random_inputs(60, LONGEST), *swaps]


def damage(raw, tables, choices):
    table = choices.pick([*tables, *["sandbox_sessions", "sandbox_objects", "sandbox_contents"] * 2])
    columns, rows = tables[table]
    index, column = choices.below(len(rows)), choices.below(len(columns))
    old, row = rows[index][column], f"rowid = (SELECT rowid FROM {table} ORDER BY rowid LIMIT 1 OFFSET {index})"
    match choices.below(5):
        case 0:
            raw.execute(f"DELETE FROM {table} WHERE {row}")
            return
        case 1 | 2:
            new = choices.pick(rows)[column]
        case 3 if isinstance(old, bytes):
            new = damaged(choices, old)
        case _:
            new = choices.pick(VALUES)
    with suppress(IntegrityError):
        raw.execute(f"UPDATE {table} SET {columns[column]} = ? WHERE {row}", [new])


def forged(digest, reader, batch, choices):
    """The digest of a changed copy of that object, or of one that leads to a changed object."""
    children, content = reader.get([digest], 1 << 17, 64)[digest]
    if children and not choices.one_in(4):
        index = choices.below(len(children))
        children = [*children[:index], forged(children[index], reader, batch, choices), *children[index + 1 :]]
    elif children and choices.flag():
        children = [choices.pick([digest, *children]) for _ in range(choices.below(4))]
    else:
        content = as_json(Document(content).changed(choices)) if content[:2] == b"[[" else damaged(choices, content)
    return batch.add(content, children)


def forge_last_turn(store, user, name, choices):
    records, batch = store._records, Batch(user)
    with store._database.transaction("write") as transaction:
        record = records.find(transaction, user, name)
        number, digest = record.turns[-1]
        digest = forged(digest, Reader(transaction, user), batch, choices)
        batch.write(transaction, [digest], ())
        sealed = records._seal(record._replace(turns=[(number, digest)]))
        transaction.change("UPDATE sandbox_sessions SET record = ? WHERE serial = ?", sealed, record.address.serial)


def check(data):
    (tables, model), choices, scene = sound_store(), Choices(data), Scene()
    scene.model, (process, _) = dict(model), scene.processes
    scene.raw.execute("BEGIN")
    for table, (columns, rows) in tables.items():
        scene.raw.executemany(f"INSERT INTO {table} VALUES ({','.join('?' * len(columns))})", rows)
    for _ in range(damages := choices.pick([1, 2, 0])):
        damage(scene.raw, tables, choices)
    scene.raw.execute("COMMIT")
    user, name = address = choices.pick(ADDRESSES)
    with suppress(LoadError, StoreError):
        scene.store.list()
    with suppress(LoadError, StoreError):
        if not damages:
            forge_last_turn(scene.store, user, name, choices)
            state = process.find(name, user, ROOM)
            state.history()
            files_in(state.read(with_memory=True))
        elif choices.flag():
            step = choices.pick([Scene.write, Scene.run, Scene.rewind, Scene.pause_or_drop, Scene.prune])
            scene.model[address] = step(scene, process.find(name, user, ROOM), model[address], choices)
        if damages:
            scene.compare(process, address, choices)
    if choices.one_in(4):
        scene.store.delete(name, user)
        try:
            assert [turn.turn for turn in process.open(name, user, None, ROOM).history()] == [0]
        except StoreError as error:
            # What a damaged session held may still count against the quota, and damage may have used up the ids.
            assert isinstance(error, OverQuota) or "a number in it is out of range" in str(error), error
