import sqlite3
from contextlib import closing

import pytest

from wasm_sandbox import Mount

TWO = """
import sqlite3
a, b = sqlite3.connect('d.db', timeout=0), sqlite3.connect('./d.db', timeout=0)
a.executescript('create table t(x); insert into t values (1)')
def rows(connection):
    return [x for x, in connection.execute('select x from t')]
def failure(action, *arguments):
    try:
        action(*arguments)
    except sqlite3.OperationalError as error:
        return str(error)
"""
LOCKED = "database is locked"
INSERT = "insert into t values (2)"


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        (f"a.execute('{INSERT}'); before = rows(b); a.commit(); [before, rows(b)]", [[1], [1, 2]]),
        (f"a.execute('{INSERT}'); a.rollback(); rows(b)", [1]),
        (f"a.execute('{INSERT}'); failure(b.execute, '{INSERT}')", LOCKED),
        ("a.execute('begin exclusive'); failure(rows, b)", LOCKED),
        ("a.execute('begin'); b.execute('begin'); [rows(a), rows(b)]", [[1], [1]]),
        (
            f"b.execute('begin'); rows(b); a.execute('{INSERT}'); first = failure(a.commit); b.rollback(); a.commit(); [first, rows(b)]",
            [LOCKED, [1, 2]],
        ),
        (f"a.execute('{INSERT}'); sqlite3.connect('d.db').close(); failure(b.execute, '{INSERT}')", LOCKED),
        (f"a.execute('{INSERT}'); a.close(); b.execute('insert into t values (3)'); b.commit(); rows(b)", [1, 3]),
        (f"a.execute('{INSERT}'); rows(sqlite3.connect('file:d.db?mode=ro', uri=True))", [1]),
        (f"a.execute('{INSERT}'); c = sqlite3.connect('other.db'); b.backup(c); rows(c)", [1]),
    ],
)
def test_two_connections(value, code, expected):
    assert value(TWO + code) == expected


@pytest.mark.parametrize(
    "holder", ["", "class Store: connection = a\n", "sqlite3.kept = a.execute('select x from t')\n"]
)
def test_an_open_transaction_leaves_nothing_behind(sandbox, tmp_path, holder):
    spill = "a.execute('pragma cache_size = 1'); a.executemany('insert into t values (?)', [['x' * 999]] * 999); None"
    result = sandbox.run(TWO + holder + spill)
    assert (result.error, list(result.files)) == (None, ["d.db"])
    (tmp_path / "d.db").write_bytes(result.files["d.db"])
    with closing(sqlite3.connect(tmp_path / "d.db")) as connection:
        assert connection.execute("select x from t").fetchall() == [(1,)]


LATER = f"""
c = sqlite3.connect('d.db', timeout=0)
seen = [rows(c), failure(c.execute, '{INSERT}')]
c.rollback(); a.commit()
b.execute('insert into t values (3)'); b.commit()
[*seen, rows(c), c.execute('pragma integrity_check').fetchone()[0]]
"""


def test_locks_last_through_runs_forks_and_saving(sandbox):
    session = sandbox.session()
    assert session.run(f"{TWO}a.execute('{INSERT}'); None").error is None
    for copy in (session.fork(), sandbox.load(session.save(), trusted=True), session):
        result = copy.run(LATER)
        assert (result.error, result.value) == (None, [[1], LOCKED, [1, 2, 3], "ok"])


def test_a_database_in_a_mount(sandbox, tmp_path):
    session = sandbox.session(mounts=[Mount(tmp_path, "/data", "rw")])
    assert session.run(f"import os; os.chdir('/data'){TWO}a.execute('{INSERT}'); None").error is None
    result = session.run(LATER)
    assert (result.error, result.value) == (None, [[1], LOCKED, [1, 2, 3], "ok"])
    assert [path.name for path in tmp_path.iterdir()] == ["d.db"]
    with closing(sqlite3.connect(tmp_path / "d.db")) as connection:
        assert connection.execute("select x from t").fetchall() == [(1,), (2,), (3,)]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("'2024-01-02 03:04', 'localtime'", "2024-01-02 03:04:00"),
        ("'2024-01-02 03:04', 'UTC', '+1 day', 'LocalTime', 'start of day'", "2024-01-03 00:00:00"),
        ("86400, 'unixepoch', 'localtime'", "1970-01-02 00:00:00"),
        ("'2024-01-02 03:04+02:00', 'utc'", "2024-01-02 01:04:00"),
        ("'2024-01-02', 'localtime', 'local'", None),
        ("'2024-01-02', 'localtime', null", None),
    ],
)
def test_local_time_is_utc(value, arguments, expected):
    query = f"select datetime({arguments})"
    assert value(f"import sqlite3; sqlite3.connect(':memory:').execute({query!r}).fetchone()") == [expected]
