"""Which tools one user may call under one whitelist."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from typing import Any

from .._util.objects import assemble
from ..errors import UsageError
from .call import ToolCall
from .listing import Listing, name_helpers
from .names import name_problem
from .tool import Tool, ToolIndex

ToolExecutor = Callable[[ToolCall], Any]
# Up to this many, it is as quick to take them all as to choose or to look in a cache.
FEW_TOOLS = 8


class Catalogue:
    def __init__(
        self, index: ToolIndex, user: str | None, tool_names: Iterable[str] | None, executor: ToolExecutor | None
    ) -> None:
        if user is not None and not isinstance(user, str):
            raise UsageError(f"user must be text, not {type(user).__name__}")
        if isinstance(tool_names, str) or not isinstance(tool_names, Iterable | None):
            raise UsageError("tool_names must be a list of names")
        self._serve(user, executor)
        self._whitelist = None if tool_names is None else dict.fromkeys(tool_names)
        for name in self._whitelist or ():
            if problem := name_problem(name):
                raise UsageError(f"Bad name {name!r} in tool_names: {problem}")
        tools = self._visible(index, index)
        bare = [name for name in self._whitelist or () if name not in tools] if executor else []
        self._list(Listing(tools, bare, name_helpers([*tools, *bare], {})))

    def _serve(self, user: str | None, executor: ToolExecutor | None) -> None:
        self.user = user or None
        self.executor = executor
        self.executor_only_blocks = executor is not None and not inspect.iscoroutinefunction(executor)

    def _list(self, listing: Listing) -> None:
        self.listing = listing
        self.tools = listing.tools
        self.helper_names = listing.helper_names
        self.is_empty = not self.helper_names and self.executor is None

    def _visible(self, among: ToolIndex, index: ToolIndex) -> dict[str, Tool]:
        return {
            name: index.get((self.user, name), item)
            for (owner, name), item in among.items()
            if owner in (None, self.user) and (self._whitelist is None or name in self._whitelist)
        }

    def for_request(
        self, user: str | None, executor: ToolExecutor | None, index: ToolIndex, added: ToolIndex
    ) -> Catalogue:
        """A copy, for a user who sees the same tools of the `index` that this was made from, and adds a few."""
        other = assemble(Catalogue, dict(vars(self)))
        other._serve(user, executor)
        if added:
            owned = {(other.user, name): index[other.user, name] for _, name in added if (other.user, name) in index}
            new = other._visible(added, owned | added)
            bare = [name for name in self.listing.bare if name not in new]
            other._list(Listing(self.tools | new, bare, name_helpers(new, dict(self.helper_names))))
        return other

    @property
    def whitelist(self) -> tuple[str, ...] | None:
        return None if self._whitelist is None else tuple(self._whitelist)

    def may_pause(self, *, has_approver: bool) -> bool:
        """Whether a session's run could come to wait for a decision."""
        return self.listing.any_may_pause or (self.listing.any_needs_approval and not has_approver)

    def served_by_executor(self, name: str) -> bool:
        allowed = self._whitelist is None or name in self._whitelist
        return self.executor is not None and allowed and name_problem(name) is None
