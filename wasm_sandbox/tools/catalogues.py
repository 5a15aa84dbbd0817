"""Makes each request's catalogue from a sandbox's tools, without going through all of them each time."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache, partial
from types import FunctionType, MethodType

from .catalogue import FEW_TOOLS, Catalogue, ToolExecutor
from .tool import Tool, ToolIndex, ToolLike, index_tools

_KEPT_LISTS = 8
_KEPT_CATALOGUES = 32


class _Index:
    """Tools, and the catalogues that were last made of them."""

    def __init__(self, tools: ToolIndex) -> None:
        self._tools = tools
        self._owners = {owner for owner, _ in tools}
        self._catalogue = lru_cache(_KEPT_CATALOGUES)(partial(Catalogue, tools))

    def catalogue(
        self, user: str | None, names: tuple[str, ...] | None, executor: ToolExecutor | None, added: ToolIndex
    ) -> Catalogue:
        # Users who have no tools of their own share one. So do all executors.
        shared = self._catalogue(user if user in self._owners else None, names, None if executor is None else _stand_in)
        return shared.for_request(user, executor, self._tools, added)


def _stand_in(call: object) -> None:
    raise AssertionError("for_request() puts the request's own executor in its place")


class _NotKept(Exception):
    pass


def _index_with(own: ToolIndex, given: tuple[ToolLike, ...], owner_changes: int) -> _Index:
    # A cache finds what is equal, and with other classes an equal object need not do the same.
    if not set(map(type, given)) <= {Tool, FunctionType, MethodType}:
        raise _NotKept
    return _Index(own | index_tools(given))


class Catalogues:
    """Any thread may use it. It keeps a request's tools only if they are many."""

    def __init__(self, tools: ToolIndex) -> None:
        self._tools = tools
        self._own = _Index(tools)
        self._index_with = lru_cache(_KEPT_LISTS)(partial(_index_with, tools))

    def get(
        self, tools: Iterable[ToolLike], user: str | None, names: Iterable[str] | None, executor: ToolExecutor | None
    ) -> Catalogue:
        if isinstance(tools, list | tuple) and isinstance(names, list | tuple | None) and isinstance(user, str | None):
            whitelist = None if names is None else tuple(names)
            if len(tools) > FEW_TOOLS and (index := self._kept(tuple(tools))):
                return index.catalogue(user, whitelist, executor, {})
            if len(self._tools) > FEW_TOOLS:
                return self._own.catalogue(user, whitelist, executor, index_tools(tools))
        return Catalogue(self._tools | index_tools(tools), user, names, executor)

    def _kept(self, tools: tuple[ToolLike, ...]) -> _Index | None:
        try:
            return self._index_with(tools, Tool._owner_changes)
        except (_NotKept, TypeError):  # one that cannot be hashed
            return None
