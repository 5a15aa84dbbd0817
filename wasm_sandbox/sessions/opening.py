"""`session` and `load`, for every executor."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from .._util.threads import off_loop
from ..contract import CodeExecutionRequest
from ..errors import LoadError, UsageError
from ..guests.job import language_of
from ..limits import Limits, inherit
from ..mount import Mount, index_mounts
from ..run.plan import Settings
from ..tools.catalogue import Catalogue
from ..tools.tool import ToolLike, index_tools
from .session import Session

if TYPE_CHECKING:
    from .home import Home, Wanted


class SessionFields(TypedDict, total=False):
    user: str | None
    language: str | None
    tools: Sequence[ToolLike]
    tool_names: Sequence[str] | None
    mounts: Sequence[Mount]
    limits: Limits | None
    history: int | None


class Sessions:
    """What an executor gets for supplying `_home`."""

    _settings: Settings

    def _home(self) -> Home:
        raise NotImplementedError

    def session(self, *, id: str | None = None, **fields: Unpack[SessionFields]) -> Session:
        """An interpreter whose state lasts from run to run. With an `id`, it is that user's session in the store."""
        settings, wanted = _checked(self._settings, id, fields)
        home = self._home()
        return Session(home.open(wanted), settings, home)

    async def asession(self, *, id: str | None = None, **fields: Unpack[SessionFields]) -> Session:
        return await off_loop(self.session, id=id, **fields)

    def load(
        self, data: bytes, *, key: bytes | str | None = None, trusted: bool = False, **fields: Unpack[SessionFields]
    ) -> Session:
        """Opens what `Session.save` gave. Another build's guest is used only if `key` verifies it, or `trusted`."""
        from .blob import Blob

        blob = Blob(data, key)
        settings, wanted = _checked(self._settings, None, fields)
        if blob.user != wanted.user:
            raise LoadError("The session was saved for another user. Pass its own as user=")
        if wanted.language and language_of(wanted.language) not in (None, blob.language):
            raise LoadError(f"The session is one of {blob.language}")
        home, wanted = self._home(), wanted._replace(language=wanted.language or blob.language)
        return Session(home.load(wanted, blob, trusted=trusted), settings, home)

    async def aload(
        self, data: bytes, *, key: bytes | str | None = None, trusted: bool = False, **fields: Unpack[SessionFields]
    ) -> Session:
        return await off_loop(self.load, data, key=key, trusted=trusted, **fields)


def _checked(settings: Settings, id: str | None, fields: SessionFields) -> tuple[Settings, Wanted]:
    # Late, so that a program with no session starts sooner.
    from .history import check_history
    from .home import Wanted

    if unknown := sorted(fields.keys() - SessionFields.__annotations__.keys()):
        advice = ". To store a loaded session, call fork(id=...) on it" if unknown[0] == "id" else ""
        raise UsageError(f"A session has no option {unknown[0]!r}{advice}")
    of_a_request: dict[str, Any] = dict(fields)
    if (history := of_a_request.pop("history", None)) is not None:
        check_history(history)
        if id is not None:
            raise UsageError("A stored session keeps as many turns as its store's history= says")
    CodeExecutionRequest("", **of_a_request)  # for its checks
    settings = replace(
        settings,
        tools=settings.tools | index_tools(fields.get("tools", ())),
        mounts=settings.mounts | index_mounts(fields.get("mounts", ())),
        limits=inherit(fields.get("limits"), settings.limits),
    )
    names = fields.get("tool_names")
    names = list(names) if isinstance(names, Iterator) else names
    user = Catalogue(settings.tools, fields.get("user"), names, None).user
    settings = replace(settings, user=user, tool_names=None if names is None else tuple(names))
    return settings, Wanted(id, user, fields.get("language") or None, settings.limits, history)
