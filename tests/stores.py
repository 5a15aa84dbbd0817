"""A session store of either kind, as its users and as its operator see it."""

import sqlite3
import subprocess
import sys
import textwrap
from collections import Counter
from contextlib import ExitStack, closing, contextmanager

import psycopg
from support import environment

from wasm_sandbox import Sandbox, SessionStore
from wasm_sandbox._util import envelope
from wasm_sandbox.sessions.store import objects, records

PRELUDE = """
import os, sys, time
from wasm_sandbox import *
from wasm_sandbox.errors import *
def say(*words):
    os.write(1, f"{' '.join(map(str, words))}\\n".encode())
def opened(**options):
    return Sandbox(store=SessionStore(sys.argv[1], **options))
"""


def ok(session, code, **fields):
    result = session.run(code, **fields)
    assert result.status == "ok", result.error
    return result.value


def numbers(session):
    return [turn.turn for turn in session.history()]


class Place(ExitStack):
    """Where one store is. What it opens or starts ends with it."""

    def __init__(self, url):
        super().__init__()
        self.url = str(url)
        self.is_sqlite = "://" not in self.url

    def store(self, **options):
        return self.enter_context(SessionStore(self.url, **options))

    def sandbox(self, *, tools=(), preload=(), **options):
        """Each has its own connections and cache, as another process would."""
        return self.enter_context(Sandbox(store=self.store(**options), tools=tools, preload=preload))

    def process(self, script, *arguments):
        command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script), self.url, *map(str, arguments)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = self.enter_context(subprocess.Popen(command, env=environment(), text=True, bufsize=1, **pipes))
        self.callback(process.kill)
        return process

    def connect(self):
        if self.is_sqlite:
            return closing(sqlite3.connect(self.url, isolation_level=None, check_same_thread=False))
        return closing(psycopg.connect(self.url, autocommit=True))

    def sql(self, statement, *parameters):
        with self.connect() as connection:
            cursor = connection.execute(statement if self.is_sqlite else statement.replace("?", "%s"), parameters)
            return cursor.fetchall() if cursor.description else None

    def count(self, table):
        return self.sql(f"SELECT count(*) FROM sandbox_{table}")[0][0]

    @contextmanager
    def locked(self):
        with self.connect() as connection:
            connection.execute("BEGIN IMMEDIATE" if self.is_sqlite else "BEGIN; LOCK sandbox_sessions IN SHARE MODE")
            yield

    def check_books(self):
        """Each count of uses, and each user's bytes, equals a recount. Nothing is stored that no session reaches."""
        statement = "SELECT digest, uses, size, children FROM sandbox_objects JOIN sandbox_contents USING (id)"
        stored = {digest: row for digest, *row in self.sql(statement)}
        assert len(stored) == self.count("objects") == self.count("contents")
        uses, owners, sizes = Counter(), {}, Counter()
        for owner, sealed in self.sql("SELECT owner, record FROM sandbox_sessions"):
            record = records._record_in(envelope.unchecked_parts(sealed))
            sizes[owner] += records._share(record)
            waiting = record.uses
            while waiting:
                uses[digest := waiting.pop()] += 1
                assert owners.setdefault(digest, owner) == owner
                if uses[digest] == 1:
                    sizes[owner] += stored[digest][1]
                    waiting += objects.split_digests(stored[digest][2])
        assert {digest: row[0] for digest, row in stored.items()} == dict(uses)
        assert dict(self.sql("SELECT owner, bytes FROM sandbox_users")) == dict(sizes)


def hear(process):
    line = process.stdout.readline()
    assert line, "the process has ended"
    return line.strip()


def tell(process, line=""):
    print(line, file=process.stdin, flush=True)
