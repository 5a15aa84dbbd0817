"""Which tools one user may call under one whitelist."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

from .._util.logs import logger
from .._util.objects import lazy
from ..errors import UsageError
from .call import ToolCall, ToolSpec
from .names import RESERVED_IN_GUEST, identifier, name_problem
from .stubs import helper_description, hides_builtin, render_stubs
from .tool import ToolIndex

if TYPE_CHECKING:
    from .finding.finder import Finder

ToolExecutor = Callable[[ToolCall], Any]


class Catalogue:
    def __init__(
        self, index: ToolIndex, user: str | None, tool_names: Iterable[str] | None, executor: ToolExecutor | None
    ) -> None:
        if user is not None and not isinstance(user, str):
            raise UsageError(f"user must be text, not {type(user).__name__}")
        if isinstance(tool_names, str) or not isinstance(tool_names, Iterable | None):
            raise UsageError("tool_names must be a list of names")
        self.user = user or None
        self.executor = executor
        self.executor_only_blocks = executor is not None and not inspect.iscoroutinefunction(executor)
        self._whitelist = None if tool_names is None else dict.fromkeys(tool_names)
        for name in self._whitelist or ():
            if problem := name_problem(name):
                raise UsageError(f"Bad name {name!r} in tool_names: {problem}")
        self.tools = {
            name: index.get((self.user, name), item)
            for (owner, name), item in index.items()
            if owner in (None, self.user) and (self._whitelist is None or name in self._whitelist)
        }
        self._bare = [name for name in self._whitelist or () if name not in self.tools] if executor else []
        self.helper_names = _helper_names([*self.tools, *self._bare])
        self.is_empty = not self.helper_names and executor is None
        self._helpers: dict[str, bytes] = {}

    @property
    def whitelist(self) -> tuple[str, ...] | None:
        return None if self._whitelist is None else tuple(self._whitelist)

    def may_pause(self, *, has_approver: bool) -> bool:
        """Whether a session's run could come to wait for a decision."""
        return any(item.may_pause or (item.needs_approval and not has_approver) for item in self.tools.values())

    def served_by_executor(self, name: str) -> bool:
        allowed = self._whitelist is None or name in self._whitelist
        return self.executor is not None and allowed and name_problem(name) is None

    def specs(self) -> list[ToolSpec]:
        return [item._spec for item in self.tools.values()] + [_bare_spec(name) for name in self._bare]

    def stubs(self, values: str) -> str:
        return render_stubs(
            [item._typed_spec for item in self.tools.values()] + list(map(_bare_spec, self._bare)), values
        )

    @lazy
    def finder(self) -> Finder:
        from .finding.entry import Entry
        from .finding.finder import Finder

        bare = [Entry(_bare_spec(name), None) for name in self._bare]
        return Finder([item._entry for item in self.tools.values()] + bare)

    def helpers(self, values: str) -> bytes:
        """As the guest is told of them."""
        if values not in self._helpers:
            described = [item._helper(values) for item in self.tools.values()] + list(map(_bare_helper, self._bare))
            self._helpers[values] = b"[" + b",".join(described) + b"]" if described else b""
        return self._helpers[values]


def _bare_spec(name: str) -> ToolSpec:
    return ToolSpec(name=name, description="", parameters={"type": "object", "additionalProperties": True})


@lru_cache(maxsize=1024)
def _bare_helper(name: str) -> bytes:
    return helper_description(_bare_spec(name), "plain")


@cache
def _warn_of_hiding(name: str) -> None:
    logger().warning("The tool %s hides Python's own %s() from the code. Consider another name", name, name)


def _helper_names(names: list[str]) -> dict[str, str]:
    helpers: dict[str, str] = {}
    for name in names:
        helper = identifier(name)
        if helper in RESERVED_IN_GUEST:
            raise UsageError(f"The tool {name!r} would hide the sandbox's own {helper}. Give it another name")
        if hides_builtin(helper):
            _warn_of_hiding(helper)
        if helpers.setdefault(helper, name) != name:
            raise UsageError(f"The tools {helpers[helper]!r} and {name!r} would both be {helper}() in the code")
    return helpers
