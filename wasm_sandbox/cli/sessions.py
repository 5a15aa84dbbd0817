"""`wasm-sandbox sessions`."""

from __future__ import annotations

import argparse
import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from datetime import datetime
from typing import TYPE_CHECKING

from ..errors import NoSuchSession, UsageError
from ..limits import DEFAULTS, Limits
from .options import add_store_address, count, duration, store_from

if TYPE_CHECKING:
    from ..sessions.store.store import SessionStore

_SHOWN_CHARACTERS = 60
# `show` runs nothing, and must be able to list the files of any session that a sandbox could have stored.
_ROOM = Limits(file_bytes=64 * DEFAULTS.file_bytes, payload_bytes=32 * DEFAULTS.payload_bytes, open_files=1 << 20)


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")

    def add(name: str, summary: str, user_help: str) -> argparse.ArgumentParser:
        action = actions.add_parser(name, help=summary, description=summary)
        add_store_address(action)
        action.add_argument("--user", help=user_help)
        action.set_defaults(action=name)
        return action

    listing = add("list", "list the sessions, the one that changed last first", "only this user's")
    show = add("show", "show a session's turns, files and pending calls", "the session's user")
    delete = add("delete", "delete a session", "the session's user")
    prune = add("prune", "delete the sessions that have expired, and free their space", "only this user's")
    for action in (show, delete):
        action.add_argument("id", metavar="ID")
    for action in (listing, show):
        action.add_argument("--json", action="store_true", help="print JSON")
    prune.add_argument("--older-than", type=duration, metavar="TIME", help="also those idle for this long, such as 30d")
    prune.add_argument("--history", type=count, metavar="N", help="cut each session's history to N turns")


def main(options: argparse.Namespace) -> int:
    if (store := store_from(options, create=False)) is None:
        raise UsageError("Name the store with --store, or in WASM_SANDBOX_STORE")
    with store:
        {"list": _list, "show": _show, "delete": _delete, "prune": _prune}[options.action](store, options)
    return 0


def _list(store: SessionStore, options: argparse.Namespace) -> None:
    sessions = store.list(... if options.user is None else options.user)
    if options.json:
        return _print_json([asdict(session) for session in sessions])
    rows = [
        (
            each.user or "-",
            each.id,
            each.turn,
            "paused" if each.is_paused else "ready",
            each.updated,
            each.expires or "-",
        )
        for each in sessions
    ]
    _print_table(("USER", "ID", "TURN", "STATE", "UPDATED", "EXPIRES"), rows)


def _show(store: SessionStore, options: argparse.Namespace) -> None:
    from ..guests.environment import Environment
    from ..sessions.saved import save_call
    from ..sessions.store.state import StoredSessions

    try:
        state = StoredSessions(store, Environment((), ())).find(options.id, options.user, _ROOM)
    except NoSuchSession:
        raise _no_such_session(options) from None
    turns, files, paused, usage = state.history(), state.file_sizes(), state.paused(), store.usage(options.user)
    calls = [save_call(call, paused.job.values) for call in paused.pending] if paused else []
    if options.json:
        pending = [{"id": call_id, "name": name, "arguments": json.loads(text)} for call_id, name, text in calls]
        about = {"id": state.id, "user": state.user, "language": state.language, "user_bytes": usage}
        return _print_json(about | {"history": [asdict(turn) for turn in turns], "files": files, "pending": pending})
    print(f"{state.id}: {state.language}. Its user's sessions take {usage:,} bytes.\n")
    rows = [(turn.turn, turn.time, turn.status or turn.kind, _short(turn.code or turn.path or "")) for turn in turns]
    _print_table(("TURN", "TIME", "KIND", "CODE OR FILE"), rows)
    if files:
        print()
        _print_table(("FILE", "BYTES"), files.items())
    if calls:
        print()
        _print_table(("PENDING CALL", "TOOL", "ARGUMENTS"), [(*call[:2], _short(call[2])) for call in calls])


def _delete(store: SessionStore, options: argparse.Namespace) -> None:
    if not store.delete(options.id, options.user):
        raise _no_such_session(options)


def _no_such_session(options: argparse.Namespace) -> UsageError:
    whose = f"of the user {options.user!r}" if options.user else "of no user"
    advice = "" if options.user else ". With no --user, those of users are not looked at"
    return UsageError(f"The session {options.id!r} {whose} is not in the store{advice}")


def _prune(store: SessionStore, options: argparse.Namespace) -> None:
    user = ... if options.user is None else options.user
    deleted = store.prune(older_than=options.older_than, history=options.history, user=user)
    print(f"Deleted {deleted:,} session{'' if deleted == 1 else 's'}")


def _short(text: str) -> str:
    line = re.sub(r"\s+", " ", text).strip()
    return line if len(line) <= _SHOWN_CHARACTERS else f"{line[: _SHOWN_CHARACTERS - 3]}..."


def _print_json(value: object) -> None:
    print(json.dumps(value, indent=2, default=datetime.isoformat))


def _print_table(titles: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [titles, *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


def _cell(value: object) -> str:
    """A guest chose the files' names, and a model the code. Neither may steer the terminal."""
    text = f"{value:%Y-%m-%d %H:%M:%S}Z" if isinstance(value, datetime) else str(value)
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
