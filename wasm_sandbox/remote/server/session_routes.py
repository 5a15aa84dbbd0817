"""The routes under `/v1/sessions`. The OpenAPI document shows each one's docstring."""

from dataclasses import replace
from typing import Annotated

from fastapi import Path, Query, Request, Response
from pydantic import TypeAdapter

from ..._util.threads import off_loop
from ...contract import CodeExecutionRequest, CodeExecutionResult
from ...engine.threads import on_guest_thread
from ...errors import LoadError, NoSuchSession, UsageError
from ...sandbox import Sandbox
from ...sessions import saved
from ...sessions.blob import Blob
from ...sessions.files import work_path
from ...sessions.history import Turn
from ...sessions.home import Wanted
from ...sessions.session import Session
from ...sessions.store.state import StoredSessions, StoredState
from ...sessions.store.store import StoredSession
from ..protocol.messages import decode
from ..protocol.session_bodies import Fork, PausedRun, PendingCall, Rewind, SessionInfo, max_blob_bytes
from .admission import Admission
from .run_route import RunRoute
from .transfers import Download, receive_body

# How long a session with no id of the caller's outlasts its last turn, if its client never closes it.
TEMPORARY_SECONDS = 24 * 3600
_REWIND, _FORK = TypeAdapter(Rewind), TypeAdapter(Fork)

Id = Annotated[str, Path(description="Names the session among its user's.")]
User = Annotated[str | None, Query(description="The same id under another user is another session.")]
Serial = Annotated[str | None, Query(description="If given, it must be this session's.")]
FileBytes = Annotated[int | None, Query(ge=0, description="For all its files together, if below the server's limit.")]
Temporary = Annotated[bool, Query(description="Whether a new session expires a day after its last turn.")]


class SessionRoutes:
    def __init__(self, sandbox: Sandbox, stored: StoredSessions, admission: Admission, runs: RunRoute) -> None:
        self._sandbox = sandbox
        self._stored = stored
        self._admission = admission
        self._runs = runs
        self._limits = sandbox._settings.limits

    def _open(self, id: str, user: str | None, language: str | None, temporary: bool = False) -> StoredState:
        language = self._sandbox._home().language(language) if language else None
        return self._stored.open(id, user, language, self._limits, TEMPORARY_SECONDS if temporary else None)

    async def _state(self, id: str, user: str | None, serial: str | None) -> StoredState:
        return await off_loop(self._stored.find, id, user, self._limits, serial)

    async def _session(self, id: str, user: str | None, serial: str | None) -> Session:
        return self._around(await self._state(id, user, serial))

    def _around(self, state: StoredState) -> Session:
        return Session(state, replace(self._sandbox._settings, user=state.user), self._sandbox._home())

    async def list_sessions(self, user: User = None) -> list[StoredSession]:
        """One user's sessions. The one that changed last comes first."""
        return await self._stored.store.alist(user)

    async def open_session(
        self, id: Id, user: User = None, language: str | None = None, temporary: Temporary = False
    ) -> SessionInfo:
        """Opens a session, or starts it."""
        return await off_loop(lambda: _info(self._open(id, user, language, temporary)))

    async def show_session(self, id: Id, user: User = None, serial: Serial = None) -> SessionInfo:
        """Where a session stands, and the calls that it waits for."""
        return await off_loop(_info, await self._state(id, user, serial))

    async def delete_session(self, id: Id, user: User = None, serial: Serial = None) -> None:
        """Deletes a session, if there is one, and frees its space."""
        if serial is None:
            await self._stored.store.adelete(id, user)
            return
        try:
            await off_loop((await self._state(id, user, serial)).delete)
        except NoSuchSession:
            return

    async def run(self, request: Request, id: Id, user: User = None, serial: Serial = None) -> Response:
        """Runs code that calls no tool, as a turn. It starts the session if there is none."""

        async def execute(asked: CodeExecutionRequest) -> CodeExecutionResult:
            if user and asked.user and user != asked.user:
                raise UsageError("The query and the body name different users")
            state = await self._open_or_find(id, user or asked.user, serial, asked.language)
            return await self._around(state).aexecute(replace(asked, language=asked.language or state.language))

        return await self._runs.answer(request, execute)

    async def _open_or_find(self, id: str, user: str | None, serial: str | None, language: str | None) -> StoredState:
        return await (off_loop(self._open, id, user, language) if serial is None else self._state(id, user, serial))

    async def history(self, id: Id, user: User = None, serial: Serial = None) -> list[Turn]:
        """The turns that it can go back to, the oldest first."""
        return await (await self._session(id, user, serial)).ahistory()

    async def rewind(self, request: Request, id: Id, user: User = None, serial: Serial = None) -> SessionInfo:
        """Goes back to the state after a turn. Later turns, and a paused run, are gone."""
        body, state = decode(await self._body(request), _REWIND), await self._state(id, user, serial)
        await off_loop(state.rewind, body.turn)
        return await off_loop(_info, state)

    async def fork(self, request: Request, id: Id, user: User = None, serial: Serial = None) -> SessionInfo:
        """Makes an independent copy under a new id, as of a turn or the last."""
        body, state = decode(await self._body(request), _FORK), await self._state(id, user, serial)
        lifetime = TEMPORARY_SECONDS if body.temporary else None
        return await off_loop(lambda: _info(state.stored_fork(body.id, body.turn, lifetime)))

    async def drop(self, id: Id, user: User = None, serial: Serial = None) -> None:
        """Gives up the run that waits for approval."""
        await (await self._session(id, user, serial)).adrop()

    async def list_files(self, id: Id, user: User = None, serial: Serial = None) -> dict[str, int]:
        """The size of each file in /work, by its name."""
        return await (await self._session(id, user, serial)).files.asizes()

    async def read_file(self, id: Id, name: str, user: User = None, serial: Serial = None) -> Response:
        """A file's bytes."""
        return Download(await (await self._session(id, user, serial)).files.aread(name))

    async def write_file(
        self,
        request: Request,
        id: Id,
        name: str,
        user: User = None,
        serial: Serial = None,
        file_bytes: FileBytes = None,
    ) -> None:
        """Writes the body to a file, as a turn. It starts the session if there is none. A proxy may repeat a PUT."""
        most = self._limits.file_bytes if file_bytes is None else min(file_bytes, self._limits.file_bytes)
        # Before a session is started for it.
        path, content = work_path(name), await receive_body(request, self._admission, most, "the file_bytes limit")
        state = await self._open_or_find(id, user, serial, None)
        state.room = replace(state.room, file_bytes=most)
        await self._around(state).files.awrite(path, content)

    async def remove_file(self, id: Id, name: str, user: User = None, serial: Serial = None) -> None:
        """Removes a file, as a turn."""
        await (await self._session(id, user, serial)).files.aremove(name)

    async def save(self, id: Id, user: User = None, serial: Serial = None, compact: bool = False) -> Response:
        """The session as an unsigned blob."""
        return Download(await (await self._session(id, user, serial)).asave(compact=compact))

    async def load(self, request: Request, id: Id, user: User = None, temporary: Temporary = False) -> SessionInfo:
        """Starts a session from an unsigned blob of the server's own build."""

        def load(data: bytes) -> SessionInfo:
            if (blob := Blob(data, None)).user != (user or None):
                raise LoadError("The session was saved for another user")
            on_guest_thread(lambda: self._require_own_guest(blob))
            wanted = Wanted(None, blob.user, blob.language, self._limits)
            loaded = self._sandbox._home().load(wanted, blob, trusted=False)
            lifetime, paused = TEMPORARY_SECONDS if temporary else None, loaded.paused()
            return _info(self._stored.add(id, loaded, loaded.turns_through(None), paused, lifetime))

        body = await receive_body(request, self._admission, max_blob_bytes(self._limits), "a blob's limit")
        return await off_loop(load, body)

    def _require_own_guest(self, blob: Blob) -> None:
        """Opening the blob would refuse it too, but with advice that does not help a client."""
        own = self._stored.environment.load(self._sandbox._home().language(blob.language))
        advice = "A server takes no guest from a client. Load it in a Sandbox on the server's store, and fork(id=...)"
        blob.require_guest(own, advice)

    async def _body(self, request: Request) -> bytes:
        body = await receive_body(request, self._admission, self._runs.max_request_bytes, "the server's limit")
        return body.removeprefix(b"\xef\xbb\xbf")


def _info(state: StoredState) -> SessionInfo:
    record, run = state.record(), None
    if record.pause and (paused := state.paused()):
        calls = (saved.save_call(call, paused.job.values) for call in paused.pending)
        run = PausedRun(
            id=paused.id,
            code=paused.job.code.decode(errors="replace"),
            pending=[PendingCall(id=call_id, name=name, arguments=text) for call_id, name, text in calls],
            limits=vars(paused.limits),
            tool_names=None if paused.tool_names is None else list(paused.tool_names),
            values=paused.job.values,  # type: ignore[arg-type]
        )
    return SessionInfo(
        id=state.id,
        user=state.user,
        serial=state.address.serial,
        language=record.language,
        turn=record.turns[-1][0],
        paused=run,
        has_plain_values=state.has_plain_values,
    )
