"""One session for each user, conversation and language: in the executor's store if it has one, or else in memory.

It uses only what is public of an executor and its sessions. Whatever opens, deletes or releases one may block.
"""

from __future__ import annotations

import hashlib
import re
from collections import OrderedDict
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

from .._util import forking
from ..contract import CodeExecutor, ExecutorInfo
from ..errors import LoadError, UsageError
from ..limits import require_count
from ..sessions.session import Session

USUAL_MAX_IDLE = 32
_MAX_ID_CHARACTERS = 200
_PREFIX = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_Key = tuple[str | None, str]
# Held only to change the tables, never while a session opens or closes.
_lock = forking.Lock()


@dataclass
class _Entry:
    """What this process has of one conversation."""

    sessions: dict[str, Session] = field(default_factory=dict)
    # Sessions that were replaced, and that a holder may still be using.
    retired: list[Session] = field(default_factory=list)
    tokens: set[str] = field(default_factory=set)
    # In a store, notes are the files of a session that runs no code.
    notes: dict[str, bytes] = field(default_factory=dict)
    notes_session: Session | None = None
    runs: int = 0
    holders: int = 0

    def retire(self) -> None:
        self.retired += self.sessions.values()
        self.sessions = {}


class Conversations:
    """Threads can share one. Of the conversations in memory that nobody holds, the `max_idle` latest are kept."""

    def __init__(self, executor: CodeExecutor, *, prefix: str, max_idle: int = USUAL_MAX_IDLE) -> None:
        if not isinstance(prefix, str) or not _PREFIX.fullmatch(prefix):
            raise UsageError(f"A session prefix is 1 to 64 ASCII letters, digits, '_', '.' or '-', not {prefix!r:.80}")
        require_count("max_idle_conversations", max_idle, lowest=0)
        self.executor: Any = executor
        self.prefix = prefix
        self._max_idle = max_idle
        # The one that was used last comes last.
        self._entries: OrderedDict[_Key, _Entry] = OrderedDict()

    def session_id(self, conversation: str, language: str) -> str:
        """No two conversations get the same one, and a store takes it whatever their names hold."""
        if not isinstance(conversation, str):
            raise UsageError(f"conversation must be text, not {type(conversation).__name__}")
        start, name = f"{self.prefix}:{language}:", conversation.encode(errors="surrogatepass")
        readable = start + quote(name, safe="")
        return readable if len(readable) <= _MAX_ID_CHARACTERS else f"{start}#{hashlib.sha256(name).hexdigest()}"

    def hold(self, user: str | None, conversation: str, info: ExecutorInfo) -> Conversation:
        """Its sessions stay open until `release`. Several may hold it at once. `info` is the executor's."""
        key = user or None, conversation
        if info.sessions == "stored":
            # The store is what holders share, so each has session objects of its own.
            return Conversation(self, key, _Entry(holders=1), info)
        with _lock:
            entry = self._entries.setdefault(key, _Entry())
            entry.holders += 1
        return Conversation(self, key, entry, info)

    def delete(self, user: str | None, conversation: str, info: ExecutorInfo) -> None:
        held = self.hold(user, conversation, info)
        try:
            held.delete()
        finally:
            held.release()

    def _release(self, key: _Key, entry: _Entry) -> None:
        with _lock:
            entry.holders -= 1
            if entry.holders:
                return
            if self._entries.get(key) is not entry:
                entry.retire()
                entry.retired += [entry.notes_session] if entry.notes_session else []
            elif entry.sessions or entry.tokens:
                self._entries.move_to_end(key)
            else:
                del self._entries[key]
            unused, entry.retired = entry.retired, []
            idle = [name for name, other in self._entries.items() if not other.holders]
            for name in idle[: max(0, len(idle) - self._max_idle)]:
                unused += self._entries.pop(name).sessions.values()
        for session in unused:
            session.close()


class Conversation:
    """One holder's use of a conversation's sessions. It must not close them."""

    def __init__(self, conversations: Conversations, key: _Key, entry: _Entry, info: ExecutorInfo) -> None:
        self.is_stored = info.sessions == "stored"
        self._languages = info.languages
        self._conversations = conversations
        self._key = key
        self._entry = entry

    @property
    def tokens(self) -> set[str]:
        """A name for each saved copy that the sessions in memory have gone on from, so that none takes them back."""
        return self._entry.tokens

    def count_run(self) -> None:
        with _lock:
            self._entry.runs += 1

    def catch_up(self, runs: int) -> bool:
        """Takes the conversation's true count. True if some of those runs were not in the sessions that are here."""
        with _lock:
            has_missed = bool(self._entry.sessions) and runs > self._entry.runs
            self._entry.runs = max(runs, self._entry.runs) if self.has_other_holders else runs
        return has_missed

    @property
    def has_other_holders(self) -> bool:
        return self._entry.holders > 1

    def opened(self) -> dict[str, Session]:
        """By language."""
        with _lock:
            return dict(self._entry.sessions)

    def open(self, language: str) -> tuple[Session, bool]:
        """Gives the session, and whether it is new: no code has run in a stored one, or it was just made in memory."""
        if (session := self.opened().get(language)) is not None:
            return session, False
        executor, user = self._conversations.executor, self._key[0]
        where = {"id": self._id(language)} if self.is_stored else {}
        made: Session = executor.session(user=user, language=language, **where)
        with _lock:
            session = self._entry.sessions.setdefault(language, made)
        if session is not made:
            made.close()
            return session, False
        return session, not self.is_stored or _has_run_nothing(session)

    def restore(self, sessions: dict[str, Session], token: str) -> None:
        """Takes over sessions that were loaded, in place of its own. It closes them unused if it has seen the token."""
        with _lock:
            if token in self._entry.tokens:
                self._entry.retired += sessions.values()
            else:
                self._entry.tokens.add(token)
                self._entry.retire()
                self._entry.sessions = dict(sessions)

    def adopt(self, language: str, session: Session) -> bool:
        """Goes on from that session, unless there is state already. True if the caller must no longer close it."""
        if not self.is_stored:
            with _lock:
                return self._entry.sessions.setdefault(language, session) is session
        stored, _ = self.open(language)
        if [turn.kind for turn in stored.history()] == ["start"] and not stored.pending and self._is_native(session):
            stored.delete()
            # A new turn may have taken the id just now.
            with suppress(UsageError):
                session.fork(id=self._id(language)).close()
        return False

    def _is_native(self, session: Session) -> bool:
        """Whether its guest is the executor's own. An unsigned store would take another, but never open it again."""
        try:
            self._conversations.executor.load(session.save(compact=True), user=session.user).close()
        except LoadError:
            return False
        return True

    def note(self, name: str) -> bytes | None:
        """What `set_note` kept beside the sessions, where their code cannot reach it."""
        if not self.is_stored:
            return self._entry.notes.get(name)
        with suppress(FileNotFoundError):
            return self._notes_session().files.read(name)
        return None

    def set_note(self, name: str, content: bytes) -> None:
        if self.is_stored:
            self._notes_session().files.write(name, content)
        else:
            self._entry.notes[name] = content

    def _notes_session(self) -> Session:
        if self._entry.notes_session is None:
            self._entry.notes_session = self._conversations.executor.session(user=self._key[0], id=self._id("notes"))
        assert self._entry.notes_session is not None
        return self._entry.notes_session

    def delete(self, *, only_opened: bool = False) -> None:
        """The next `open` starts afresh. `only_opened` spares the store the search for others than this holder's."""
        if self.is_stored:
            for language in self.opened() if only_opened else self._languages:
                self.open(language)[0].delete()
            if self._entry.notes_session is not None or not only_opened:
                self._notes_session().delete()
        self._entry.notes, self._entry.notes_session = {}, None
        self.forget_in_memory()

    def forget_in_memory(self) -> None:
        """The next `open` starts afresh. Other holders can go on with the sessions that they have."""
        with _lock:
            self._entry.retire()

    def release(self) -> None:
        self._conversations._release(self._key, self._entry)

    def _id(self, language: str) -> str:
        return self._conversations.session_id(self._key[1], language)


def _has_run_nothing(session: Session) -> bool:
    first, *later = session.history()
    return first.kind == "start" and all(turn.kind != "run" for turn in later)
