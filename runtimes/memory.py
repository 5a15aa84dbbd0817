"""Conversations, by user and conversation."""

from __future__ import annotations

import json
import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Protocol

from wasm_sandbox import UsageError

from .messages import Message, message_from_data, message_to_data

FORMAT = 1
_TABLES = (
    "CREATE TABLE IF NOT EXISTS agent_memory_format (version INTEGER NOT NULL)",
    "CREATE TABLE IF NOT EXISTS agent_messages (id INTEGER PRIMARY KEY, key TEXT NOT NULL, message TEXT NOT NULL)",
    "CREATE INDEX IF NOT EXISTS agent_messages_by_key ON agent_messages (key, id)",
)


class AgentMemory(Protocol):
    """Its methods are called on a worker thread. It may also have a `window`: the most messages that a prompt holds."""

    def load(self, user: str | None, conversation: str) -> Sequence[Message]: ...

    def append(self, user: str | None, conversation: str, messages: Sequence[Message]) -> None:
        """Stores all of them or none."""


def _checked(window: int | None) -> int | None:
    if window is not None and (not isinstance(window, int) or window < 1):
        raise UsageError(f"window must be a whole number from 1, or None, not {window!r}")
    return window


class InMemoryMemory:
    def __init__(self, *, window: int | None = None) -> None:
        self.window = _checked(window)
        self._lock = threading.Lock()
        self._conversations: dict[tuple[str | None, str], list[Message]] = {}

    def load(self, user: str | None, conversation: str) -> list[Message]:
        with self._lock:
            return list(self._conversations.get((user or None, conversation), ()))

    def append(self, user: str | None, conversation: str, messages: Sequence[Message]) -> None:
        with self._lock:
            self._conversations.setdefault((user or None, conversation), []).extend(messages)

    def clear(self, user: str | None, conversation: str) -> None:
        with self._lock:
            self._conversations.pop((user or None, conversation), None)


class SQLiteMemory:
    """Any number of threads and processes may share one file. No connection stays open."""

    def __init__(self, path: str | os.PathLike[str], *, window: int | None = None) -> None:
        self.window = _checked(window)
        if os.fspath(path) in ("", ":memory:"):
            raise UsageError("SQLiteMemory needs a file. Use InMemoryMemory for none")
        self._path = os.path.abspath(os.path.expanduser(path))
        try:
            with self._transaction() as database:
                database.execute("BEGIN IMMEDIATE")
                database.execute(_TABLES[0])
                if (row := database.execute("SELECT version FROM agent_memory_format").fetchone()) is None:
                    database.execute("INSERT INTO agent_memory_format VALUES (?)", (FORMAT,))
                elif row[0] != FORMAT:
                    raise UsageError(f"{self._path} is in format {row[0]}, which needs a newer wasm-sandbox")
                for statement in _TABLES[1:]:
                    database.execute(statement)
        except sqlite3.Error as error:
            raise UsageError(f"Cannot open {self._path}: {error}") from error

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(self._path, timeout=30)) as database, database:
            yield database

    def load(self, user: str | None, conversation: str) -> list[Message]:
        with self._transaction() as database:
            rows = database.execute(
                "SELECT message FROM agent_messages WHERE key = ? ORDER BY id", (_key(user, conversation),)
            )
            return [message_from_data(json.loads(text)) for (text,) in rows]

    def append(self, user: str | None, conversation: str, messages: Sequence[Message]) -> None:
        rows = [(_key(user, conversation), json.dumps(message_to_data(message))) for message in messages]
        with self._transaction() as database:
            database.executemany("INSERT INTO agent_messages (key, message) VALUES (?, ?)", rows)

    def clear(self, user: str | None, conversation: str) -> None:
        with self._transaction() as database:
            database.execute("DELETE FROM agent_messages WHERE key = ?", (_key(user, conversation),))


def _key(user: str | None, conversation: str) -> str:
    return json.dumps([user or None, conversation])


def windowed(messages: Sequence[Message], window: int | None) -> list[Message]:
    """The newest messages that fit. The question and the newest exchange are kept even if they do not."""
    if window is None or len(messages) <= window:
        return list(messages)
    # A group is a question with its plan, or a reply with the outputs of its calls or code.
    groups: list[list[Message]] = []
    for message in messages:
        if message.role in ("user", "assistant") or not groups:
            groups.append([])
        groups[-1].append(message)
    question = max((index for index, group in enumerate(groups) if group[0].role == "user"), default=0)
    kept = {question, len(groups) - 1}
    room = window - sum(len(groups[index]) for index in kept)
    for index in reversed(range(len(groups))):
        if index not in kept:
            room -= len(groups[index])
            if room < 0:
                break
            kept.add(index)
    # Servers expect a conversation to start with the user.
    first = min(index for index in kept if index == question or groups[index][0].role == "user")
    return [message for index in sorted(kept) if index >= first for message in groups[index]]
