"""`RemoteExecutor`'s sessions. Their state is in the server's store, and each method here is one request."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar
from urllib.parse import quote

from pydantic import TypeAdapter

from ...contract import CodeExecutionResult, ExecutorInfo
from ...errors import SandboxError, SetupError, UsageError
from ...guests.job import Job
from ...limits import Limits, capped
from ...run.mailbox import Mailbox
from ...run.plan import Plan, Settings
from ...run.start import Paused
from ...sessions import checks, saved
from ...sessions.blob import Blob, with_other_key
from ...sessions.history import Turn
from ...sessions.home import Wanted
from ...sessions.lane import Lane
from ...sessions.state import Resumption, State
from ...sessions.store.records import check_names
from ..protocol.messages import InSession
from ..protocol.session_bodies import SessionInfo
from .api import Api
from .relay import Relay, relay_loop
from .relayed import Outcome, asked_for
from .turns import RelayedTurn

T = TypeVar("T")
_INFO, _TURNS, _SIZES = TypeAdapter(SessionInfo), TypeAdapter(list[Turn]), TypeAdapter(dict[str, int])
_UNCERTAIN = "The session is whole. Its history() tells whether this run was kept"


def _temporary_id() -> str:
    return f"~{os.urandom(16).hex()}"


def _path(id: str, *rest: str) -> str:
    return "/".join(["v1/sessions", quote(id, safe=""), *rest])


def _read(content: bytes, kind: TypeAdapter[T]) -> T:
    try:
        return kind.validate_json(content)
    except ValueError:
        raise SetupError("The server's answer about a session is malformed") from None


class ServerHome:
    def __init__(self, api: Api, relay: Relay, describe: Callable[[], ExecutorInfo]) -> None:
        self._api = api
        self._relay = relay
        self._describe = describe

    def _require_sessions(self, wanted: Wanted) -> str:
        """Gives the session's name on the server."""
        check_names(name := _temporary_id() if wanted.id is None else wanted.id, wanted.user)
        if self._describe().sessions == "none":
            raise UsageError("The server keeps no sessions. Start it with: wasm-sandbox serve --store URL")
        return name

    def open(self, wanted: Wanted) -> State:
        path, options = _path(self._require_sessions(wanted)), {"language": wanted.language}
        content = self._api.ask("PUT", path, {"user": wanted.user, "temporary": wanted.id is None, **options})
        return ServerState(self._api, _read(content, _INFO), wanted)

    def load(self, wanted: Wanted, blob: Blob, *, trusted: bool) -> State:
        path, options = _path(self._require_sessions(wanted), "blob"), {"user": wanted.user, "temporary": True}
        return ServerState(self._api, _read(self._api.ask("POST", path, options, blob.unsigned()), _INFO), wanted)

    def submit(self, plan: Plan, state: State, resumption: Resumption | None, mailbox: Mailbox) -> None:
        self._relay._launch(ServerTurn(plan, state, resumption, mailbox, relay_loop.get()))

    def cancel(self, state: State) -> None:
        self._relay._cancel(state)
        if state.id is None:
            # If the server cannot be reached, the session expires there.
            with suppress(SandboxError):
                state.delete()

    def describe(self, settings: Settings) -> ExecutorInfo:
        most = self._api.info()
        return replace(self._describe(), limits=capped(Limits(**asked_for(settings.limits)), most.limits))


class ServerState(State):
    _is_deleted = False

    def __init__(self, api: Api, info: SessionInfo, wanted: Wanted) -> None:
        self.id = wanted.id
        super().__init__(wanted.user, info.language, wanted.limits, Lane())
        self.name, self.serial, self.has_plain_values = info.id, info.serial, info.has_plain_values
        self._api = api

    def _ask(self, method: str, *path: str, body: bytes | dict[str, Any] | None = None, **options: object) -> bytes:
        self.require_open()
        return self._api.ask(
            method, _path(self.name, *path), {"user": self.user, "serial": self.serial, **options}, body
        )

    def delete(self) -> None:
        if not self._is_deleted:
            self._api.ask("DELETE", _path(self.name), {"user": self.user, "serial": self.serial})
            self._is_deleted = True

    def paused(self) -> Paused | None:
        """Only what the caller needs in order to decide. The journal stays on the server."""
        if (run := _read(self._ask("GET"), _INFO).paused) is None:
            return None
        with saved.reading():
            checks.check_pause(run.id, [call.id for call in run.pending], [])
            limits = Limits(**{name: run.limits[name] for name in run.limits.keys() & vars(self.limits)})  # type: ignore[arg-type]
            calls = ((call.id, call.name, call.arguments) for call in run.pending)
            pending = tuple(saved.read_call(call, run.values, self.user, limits) for call in calls)
        job = Job(code=run.code.encode(), has_tools=True, continues=True, values=run.values)
        return Paused(
            run.id, job, None, b"", pending, (0, 0), limits, None if run.tool_names is None else (*run.tool_names,)
        )

    def drop(self) -> None:
        self._ask("POST", "drop")

    def history(self) -> list[Turn]:
        return _read(self._ask("GET", "history"), _TURNS)

    def rewind(self, turn: int) -> None:
        self._ask("POST", "rewind", body={"turn": turn})

    def fork(self, id: str | None, turn: int | None) -> State:
        check_names(name := _temporary_id() if id is None else id, self.user)
        info = _read(self._ask("POST", "fork", body={"id": name, "turn": turn, "temporary": id is None}), _INFO)
        return ServerState(self._api, info, Wanted(id, self.user, self.language, self.limits))

    def save(self, compact: bool, key: bytes | str | None) -> bytes:
        return with_other_key(self._ask("GET", "blob", compact=compact), None, key)

    def file_sizes(self) -> dict[str, int]:
        return _read(self._ask("GET", "files"), _SIZES)

    def read_file(self, path: str) -> bytes:
        return self._ask("GET", "files", quote(path))

    def write_file(self, path: str, content: bytes) -> None:
        self._ask("PUT", "files", quote(path), body=content)

    def remove_file(self, path: str) -> None:
        self._ask("DELETE", "files", quote(path))


class ServerTurn(RelayedTurn):
    state: ServerState

    def start_message(self, session: InSession | None = None) -> bytes:
        return super().start_message(self._in_session(id=self.state.name, serial=self.state.serial))

    @property
    def may_be_repeated(self) -> bool:
        """Once the server may have had the run, it may have kept it."""
        return not self.was_sent

    def without_result(self, status: Any, error: str) -> CodeExecutionResult:
        return super().without_result(status, f"{error}. {_UNCERTAIN}" if self.was_sent else error)

    async def conclude(self, outcome: Outcome) -> Outcome:
        if isinstance(outcome, CodeExecutionResult) and outcome.status == "paused":
            self.state.paused_plan = self.facts.id, self.plan
        return await super().conclude(outcome)
