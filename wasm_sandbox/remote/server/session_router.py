"""Which request goes to which of the session routes, and the checks that all of them share."""

import inspect
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import unquote_to_bytes

from fastapi import APIRouter, Depends, Request, Response
from pydantic import BaseModel
from starlette.convertors import PathConvertor, register_url_convertor

from ...errors import UsageError
from ...sandbox import Sandbox
from ...sessions.store.state import StoredSessions
from ..protocol.failures import NO_STORE
from ..protocol.session_bodies import Fork, Rewind
from .admission import Admission, Refusal
from .bodies import json_body, problems, request_schema
from .run_route import RunRoute
from .session_routes import SessionRoutes

_BYTES: dict[str, Any] = {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}


class _AnyPath(PathConvertor):
    # Starlette's own stops at a line end, which a file's name may hold.
    regex = "(?s:.+)"


register_url_convertor("any_path", _AnyPath())


def _plain_address(endpoint: Callable[..., Any]) -> Callable[[Request], Awaitable[None]]:
    """A misspelt, repeated or undecodable `user` would otherwise lead to somebody else's session."""
    known = inspect.signature(endpoint).parameters.keys() - {"request", "id", "name"}

    async def check(request: Request) -> None:
        try:
            unquote_to_bytes(request.scope["raw_path"] + b"?" + request.scope["query_string"]).decode()
        except UnicodeDecodeError:
            raise UsageError("The URL must be percent-encoded UTF-8") from None
        # Routes are matched after decoding, so the rest of such an id would choose the route.
        if b"%2f" in request.scope["raw_path"].partition(b"/v1/sessions/")[2].partition(b"/")[0].lower():
            raise UsageError("A session's id has no '/'")
        names = [name for name, _ in request.query_params.multi_items()]
        if not set(names) <= known or len(set(names)) < len(names):
            raise UsageError(f"The query may have only these, each once: {', '.join(sorted(known))}")

    return check


def refusing_router() -> APIRouter:
    """For a server that has no store."""

    async def refuse() -> None:
        raise Refusal(404, NO_STORE, "usage")

    router = APIRouter(prefix="/v1/sessions", include_in_schema=False)
    for path in ("", "/{rest:any_path}"):
        router.add_api_route(path, refuse, methods=["GET", "PUT", "POST", "DELETE"])
    return router


def session_router(sandbox: Sandbox, stored: StoredSessions, admission: Admission, runs: RunRoute) -> APIRouter:
    """The caller adds the check of the token."""
    routes = SessionRoutes(sandbox, stored, admission, runs)
    router = APIRouter(prefix="/v1/sessions", responses=problems(400, 401, 404, 408, 409, 413, 422, 429, 500, 503))

    async def place(request: Request) -> None:
        admission.take_place(request.scope)

    def add(method: str, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
        checks = [Depends(_plain_address(endpoint))]
        # A route with a body takes its place as it reads that.
        if "requestBody" not in options.get("openapi_extra", {}):
            checks.append(Depends(place))
        router.add_api_route(path, endpoint, methods=[method], dependencies=checks, **options)

    def taking(model: type[BaseModel]) -> dict[str, Any]:
        return json_body(model.model_json_schema())

    upload = {"requestBody": {"required": True, **_BYTES}}
    download: dict[str, Any] = {"response_class": Response, "responses": {200: _BYTES}}
    add("GET", "", routes.list_sessions)
    add("PUT", "/{id}", routes.open_session)
    add("GET", "/{id}", routes.show_session)
    add("DELETE", "/{id}", routes.delete_session, status_code=204)
    add("POST", "/{id}/run", routes.run, openapi_extra=json_body(request_schema()))
    add("GET", "/{id}/history", routes.history)
    add("POST", "/{id}/rewind", routes.rewind, openapi_extra=taking(Rewind))
    add("POST", "/{id}/fork", routes.fork, openapi_extra=taking(Fork))
    add("POST", "/{id}/drop", routes.drop, status_code=204)
    add("GET", "/{id}/files", routes.list_files)
    add("GET", "/{id}/files/{name:any_path}", routes.read_file, **download)
    for method in ("PUT", "POST"):
        add(method, "/{id}/files/{name:any_path}", routes.write_file, status_code=204, openapi_extra=upload)
    add("DELETE", "/{id}/files/{name:any_path}", routes.remove_file, status_code=204)
    add("GET", "/{id}/blob", routes.save, **download)
    add("POST", "/{id}/blob", routes.load, openapi_extra=upload)
    return router
