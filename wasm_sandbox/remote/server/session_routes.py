"""The routes under `/v1/sessions`. The OpenAPI document shows each one's docstring."""

import asyncio
from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Path, Query, Request, Response
from pydantic import BaseModel, TypeAdapter
from starlette.convertors import PathConvertor, register_url_convertor
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from ..._util.threads import off_loop
from ...contract import CodeExecutionRequest, CodeExecutionResult
from ...errors import LoadError, NoSuchSession, UsageError
from ...limits import MIB
from ...sandbox import Sandbox
from ...sessions import saved
from ...sessions.blob import Blob
from ...sessions.history import Turn
from ...sessions.home import Wanted
from ...sessions.session import Session
from ...sessions.store.state import StoredSessions, StoredState
from ...sessions.store.store import StoredSession
from ..protocol.messages import TRANSFER_SECONDS, decode
from ..protocol.session_bodies import Fork, PausedRun, PendingCall, Rewind, SessionInfo
from .admission import Admission, Refusal
from .bodies import json_body, problems, request_schema
from .run_route import RunRoute

# How long a session with no id of the caller's outlasts its last turn, if its client never closes it.
TEMPORARY_SECONDS = 24 * 3600
_BYTES: dict[str, Any] = {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}
_REWIND, _FORK = TypeAdapter(Rewind), TypeAdapter(Fork)

Id = Annotated[str, Path(description="Names the session among its user's.")]
User = Annotated[str | None, Query(description="The same id under another user is another session.")]
Serial = Annotated[str | None, Query(description="If given, it must be this session's.")]
Temporary = Annotated[bool, Query(description="Whether a new session expires a day after its last turn.")]


class _AnyPath(PathConvertor):
    # Starlette's own stops at a line end, which a file's name may hold.
    regex = "(?s:.+)"


register_url_convertor("any_path", _AnyPath())


class _Download(Response):
    """Sent piece by piece, as fast as the client reads, and within a time limit."""

    media_type = "application/octet-stream"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # A guest wrote these bytes, so no browser may take them for a page.
        headers = [*self.raw_headers, (b"x-content-type-options", b"nosniff")]
        await send({"type": "http.response.start", "status": self.status_code, "headers": headers})
        try:
            async with asyncio.timeout(TRANSFER_SECONDS):
                for start in range(0, len(self.body), MIB):
                    await send(
                        {"type": "http.response.body", "body": self.body[start : start + MIB], "more_body": True}
                    )
                await send({"type": "http.response.body"})
        except TimeoutError:
            return


class SessionRoutes:
    def __init__(self, sandbox: Sandbox, stored: StoredSessions, runs: RunRoute) -> None:
        self._sandbox = sandbox
        self._stored = stored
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
        return _Download(await (await self._session(id, user, serial)).files.aread(name))

    async def write_file(self, request: Request, id: Id, name: str, user: User = None, serial: Serial = None) -> None:
        """Writes the body to a file, as a turn. It starts the session if there is none."""
        session = self._around(await self._open_or_find(id, user, serial, None))
        await session.files.awrite(name, _arriving(request))

    async def remove_file(self, id: Id, name: str, user: User = None, serial: Serial = None) -> None:
        """Removes a file, as a turn."""
        await (await self._session(id, user, serial)).files.aremove(name)

    async def save(self, id: Id, user: User = None, serial: Serial = None, compact: bool = False) -> Response:
        """The session as an unsigned blob."""
        return _Download(await (await self._session(id, user, serial)).asave(compact=compact))

    async def load(self, request: Request, id: Id, user: User = None, temporary: Temporary = False) -> SessionInfo:
        """Starts a session from an unsigned blob of the server's own build."""

        def load(data: bytes) -> SessionInfo:
            if (blob := Blob(data, None)).user != (user or None):
                raise LoadError("The session was saved for another user")
            wanted = Wanted(None, blob.user, blob.language, self._limits)
            loaded = self._sandbox._home().load(wanted, blob, trusted=False)
            lifetime, paused = TEMPORARY_SECONDS if temporary else None, loaded.paused()
            return _info(self._stored.add(id, loaded, loaded.turns_through(None), paused, lifetime))

        return await off_loop(load, await self._body(request))

    async def _body(self, request: Request) -> bytes:
        return (await self._runs.read_body(_arriving(request))).removeprefix(b"\xef\xbb\xbf")


async def _arriving(request: Request) -> AsyncIterator[bytes]:
    due, pieces = asyncio.get_running_loop().time() + TRANSFER_SECONDS, request.stream()
    while True:
        try:
            async with asyncio.timeout_at(due):
                piece = await anext(pieces, None)
        except (TimeoutError, ClientDisconnect):
            raise Refusal(408, "The request did not arrive in time, or its client left") from None
        if piece is None:
            return
        yield piece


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


def session_router(sandbox: Sandbox, stored: StoredSessions, admission: Admission, runs: RunRoute) -> APIRouter:
    """The caller adds the check of the token."""
    routes = SessionRoutes(sandbox, stored, runs)
    router = APIRouter(prefix="/v1/sessions", responses=problems(400, 401, 404, 408, 409, 413, 422, 429, 500, 503))

    async def place() -> AsyncIterator[None]:
        with admission.place():
            yield

    def add(method: str, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
        router.add_api_route(path, endpoint, methods=[method], dependencies=[Depends(place)], **options)

    def taking(model: type[BaseModel]) -> dict[str, Any]:
        return json_body(model.model_json_schema())

    upload = {"requestBody": {"required": True, **_BYTES}}
    download: dict[str, Any] = {"response_class": Response, "responses": {200: _BYTES}}
    add("GET", "", routes.list_sessions)
    add("PUT", "/{id}", routes.open_session)
    add("GET", "/{id}", routes.show_session)
    add("DELETE", "/{id}", routes.delete_session, status_code=204)
    # It takes its own place.
    router.add_api_route("/{id}/run", routes.run, methods=["POST"], openapi_extra=json_body(request_schema()))
    add("GET", "/{id}/history", routes.history)
    add("POST", "/{id}/rewind", routes.rewind, openapi_extra=taking(Rewind))
    add("POST", "/{id}/fork", routes.fork, openapi_extra=taking(Fork))
    add("POST", "/{id}/drop", routes.drop, status_code=204)
    add("GET", "/{id}/files", routes.list_files)
    add("GET", "/{id}/files/{name:any_path}", routes.read_file, **download)
    add("PUT", "/{id}/files/{name:any_path}", routes.write_file, status_code=204, openapi_extra=upload)
    add("DELETE", "/{id}/files/{name:any_path}", routes.remove_file, status_code=204)
    add("GET", "/{id}/blob", routes.save, **download)
    add("POST", "/{id}/blob", routes.load, openapi_extra=upload)
    return router
