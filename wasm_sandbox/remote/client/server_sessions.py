"""`RemoteExecutor`'s sessions. Their state is in the server's store, and each method here is one request."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar
from urllib.parse import quote
from weakref import WeakValueDictionary

from pydantic import TypeAdapter

from ..._util.forking import Lock
from ..._util.threads import off_loop
from ...contract import CodeExecutionResult, ExecutorInfo
from ...errors import SetupError, UsageError
from ...guests import data
from ...guests.job import Job
from ...limits import MIB, Limits, capped, looser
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
from ...tools.call import ToolCall
from ...tools.invocation import Invocation
from ..protocol.connection import Lost
from ..protocol.failures import NO_STORE
from ..protocol.messages import InSession, decode
from ..protocol.session_bodies import PausedRun, SessionInfo, max_blob_bytes
from .api import Api
from .approvals import Approvals
from .relay import Relay, relay_loop
from .relayed import Outcome, asked_for
from .temporaries import Temporaries, temporary_name
from .turns import RelayedTurn

T = TypeVar("T")
_INFO, _TURNS, _SIZES = TypeAdapter(SessionInfo), TypeAdapter(list[Turn]), TypeAdapter(dict[str, int])
_UNCERTAIN = "The session is whole. Its history() tells whether this run was kept"
_lock = Lock()


def _path(id: str, *rest: str) -> str:
    return "/".join(["v1/sessions", quote(id, safe=""), *rest])


def _max_json_bytes(limits: Limits) -> int:
    """The longest history, or a paused run's code and calls."""
    return 64 * MIB + 8 * limits.payload_bytes


def _read(content: bytes, kind: TypeAdapter[T]) -> T:
    try:
        return decode(content, kind)
    except UsageError:
        raise SetupError("The server's answer about a session is malformed") from None


class ServerHome:
    def __init__(self, api: Api, relay: Relay, describe: Callable[[], ExecutorInfo]) -> None:
        self.api = api
        self.approvals = Approvals()
        self.temporaries = Temporaries()
        self._relay = relay
        self._describe = describe
        self._lanes: WeakValueDictionary[tuple[str | None, str], Lane] = WeakValueDictionary()

    def _require_sessions(self, wanted: Wanted) -> str:
        """Gives the session's name on the server."""
        check_names(name := temporary_name() if wanted.id is None else wanted.id, wanted.user)
        if self.api.info().sessions != "stored":
            raise UsageError(f"{NO_STORE}. If it has no such flag, upgrade it")
        return name

    def open(self, wanted: Wanted) -> State:
        name, most = self._require_sessions(wanted), _max_json_bytes(wanted.limits)
        options = {"user": wanted.user, "temporary": wanted.id is None, "language": wanted.language}
        return self.state(name, self.api.ask("PUT", _path(name), options, most=most, is_repeatable=True), wanted)

    def load(self, wanted: Wanted, blob: Blob, *, trusted: bool) -> State:
        name, most = self._require_sessions(wanted), _max_json_bytes(wanted.limits)
        options = {"user": wanted.user, "temporary": True}
        return self.state(name, self.api.ask("POST", _path(name, "blob"), options, blob.unsigned(), most=most), wanted)

    def state(self, name: str, answer: bytes, wanted: Wanted) -> ServerState:
        """Of the session that the server has just described."""
        with _lock:
            lane = self._lanes.setdefault((wanted.user, name), Lane())
        state = ServerState(self, name, _read(answer, _INFO), wanted, lane)
        if wanted.id is None:
            self.temporaries.add(name, state, partial(self.delete, name, state.user, state.serial))
        return state

    def delete(self, name: str, user: str | None, serial: str) -> None:
        self.api.ask("DELETE", _path(name), {"user": user, "serial": serial}, is_repeatable=True)

    def submit(self, plan: Plan, state: State, resumption: Resumption | None, mailbox: Mailbox) -> None:
        assert isinstance(state, ServerState)
        if resumption is not None and not resumption.names_its_calls:
            state.require_shown(resumption.paused)
        state.room = looser(state.room, plan.limits)
        self._relay._launch(ServerTurn(plan, state, resumption, mailbox, relay_loop.get()))

    def cancel(self, state: State) -> None:
        assert isinstance(state, ServerState)
        self._relay._cancel(state)
        if state.id is None:
            self.temporaries.delete(state.name)

    def describe(self, settings: Settings) -> ExecutorInfo:
        return replace(self._describe(), limits=self.granted(settings.limits))

    def granted(self, limits: Limits) -> Limits:
        return capped(Limits(**asked_for(limits)), self.api.info().limits)


class ServerState(State):
    # The ids of the pending calls that the caller saw last through this object, and the last look that found others.
    _shown: frozenset[str] = frozenset()
    _unexpected: Paused | None = None

    def __init__(self, home: ServerHome, name: str, info: SessionInfo, wanted: Wanted, lane: Lane) -> None:
        super().__init__(wanted.user, info.language, wanted.limits, lane)
        self.id, self.name, self.serial = wanted.id, name, info.serial
        self.has_plain_values = info.has_plain_values
        self.home = home
        # The highest limits that its runs have had. They bound what the server may send.
        self.room = wanted.limits

    def _ask(
        self,
        method: str,
        *path: str,
        body: bytes | dict[str, Any] | None = None,
        most: int | None = None,
        **options: object,
    ) -> bytes:
        self.require_open()
        options |= {"user": self.user, "serial": self.serial}
        most = _max_json_bytes(self.room) if most is None else most
        return self.home.api.ask(method, _path(self.name, *path), options, body, most=most)

    def _change(self, method: str, *path: str, **options: Any) -> None:
        self.require_outside_its_run()
        self._ask(method, *path, **options)

    def delete(self) -> None:
        """Closing has deleted one that has no id."""
        if self.id is not None:
            self.home.delete(self.name, self.user, self.serial)

    def paused(self) -> Paused | None:
        """Only what the caller needs in order to decide. The journal stays on the server."""
        if (run := _read(self._ask("GET"), _INFO).paused) is None:
            self._shown = frozenset()
            return None
        earlier = self._shown
        with saved.reading():
            paused = self._as_paused(run)
            self.show(paused.pending, run.values)
        if earlier and earlier != self._shown:
            self._unexpected = paused
        return paused

    def _as_paused(self, run: PausedRun) -> Paused:
        checks.check_pause(run.id, [call.id for call in run.pending], [])
        most = 4 * data.max_argument_values(self.room)
        checks.require(sum(data.count_values(call.arguments.encode(), most) for call in run.pending) <= most)
        named: dict[str, Any] = {name: value for name, value in run.limits.items() if name in vars(self.limits)}
        calls = ((call.id, call.name, call.arguments) for call in run.pending)
        pending = tuple(saved.read_call(call, run.values, self.user, self.room) for call in calls)
        job = Job(code=run.code.encode(), has_tools=True, continues=True, values=run.values)
        names = None if run.tool_names is None else tuple(run.tool_names)
        return Paused(run.id, job, None, b"", pending, (0, 0), Limits(**named), names)

    def show(self, pending: tuple[ToolCall, ...], values: str) -> None:
        """Notes the calls that the caller is about to see."""
        if not all(self.home.approvals.show(self.name, call, values, self.room) for call in pending):
            raise SetupError("The server has changed a call that waits for approval. Call drop() to give the run up")
        self._shown = frozenset(call.id for call in pending)

    def require_shown(self, paused: Paused) -> None:
        """Otherwise `resume(True)` would approve whatever the server names at that moment."""
        if paused is self._unexpected:
            raise UsageError("The run now waits for other calls than those that you saw. Decide on session.pending")

    def drop(self) -> None:
        self._change("POST", "drop")
        self._shown, self.paused_plan = frozenset(), None

    def history(self) -> list[Turn]:
        return _read(self._ask("GET", "history"), _TURNS)

    def rewind(self, turn: int) -> None:
        self._change("POST", "rewind", body={"turn": turn})
        self._shown, self.paused_plan = frozenset(), None

    def fork(self, id: str | None, turn: int | None) -> State:
        check_names(name := temporary_name() if id is None else id, self.user)
        answer = self._ask("POST", "fork", body={"id": name, "turn": turn, "temporary": id is None})
        twin = self.home.state(name, answer, Wanted(id, self.user, self.language, self.limits))
        twin.room = self.room
        return twin

    def save(self, compact: bool, key: bytes | str | None) -> bytes:
        most = max_blob_bytes(self.home.granted(self.room))
        return with_other_key(self._ask("GET", "blob", most=most, compact=compact), None, key)

    def file_sizes(self) -> dict[str, int]:
        return _read(self._ask("GET", "files"), _SIZES)

    def read_file(self, path: str) -> bytes:
        return self._ask("GET", "files", quote(path), most=self.room.file_bytes)

    def write_file(self, path: str, content: bytes) -> None:
        # A proxy may send a PUT again, which would make a second turn.
        self._change("POST", "files", quote(path), body=content, file_bytes=self.room.file_bytes)

    def remove_file(self, path: str) -> None:
        self._change("DELETE", "files", quote(path))


class ServerTurn(RelayedTurn):
    state: ServerState

    def start_message(self, session: InSession | None = None) -> bytes:
        return super().start_message(self._in_session(id=self.state.name, serial=self.state.serial))

    @property
    def max_message_bytes(self) -> int:
        """A recording also holds the state that the run started from."""
        return super().max_message_bytes + 2 * self.plan.limits.memory_bytes * self.plan.is_recorded

    @property
    def may_be_repeated(self) -> bool:
        """Once the server may have had the run, it may have kept it."""
        return not self.was_sent

    def _start_call(self, invocation: Invocation) -> None:
        state, call = self.state, invocation.call
        if call.id in self._decided and not state.home.approvals.use(state.name, call):
            raise Lost("it asked again for a call that was decided already")
        super()._start_call(invocation)

    def without_result(self, status: Any, error: str) -> CodeExecutionResult:
        return super().without_result(status, f"{error}. {_UNCERTAIN}" if self.was_sent else error)

    async def conclude(self, outcome: Outcome) -> Outcome:
        await super().conclude(outcome)
        if isinstance(outcome, CodeExecutionResult) and outcome.status == "paused":
            self.state.paused_plan = self.facts.id, self.plan
            await off_loop(self.state.show, tuple(outcome.pending), self.plan.job.values)
        elif isinstance(outcome, CodeExecutionResult) and outcome.status in ("ok", "error"):
            self.state.paused_plan = None
            self.state.show((), self.plan.job.values)
        return outcome
