"""A set of tools as models and guests are told of it. Runs with the same tools share one, and what it works out."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from functools import cache, lru_cache
from typing import TYPE_CHECKING

from python_wasm.runner.protocol import SEARCH_HELPER, SEARCH_TOOL

from .._util.logs import logger
from .._util.objects import lazy
from ..errors import UsageError
from .call import ToolSpec
from .names import RESERVED_IN_GUEST, identifier
from .stubs import helper_description, hides_builtin, render_stubs
from .tool import Tool

if TYPE_CHECKING:
    from .finding.finder import Finder
    from .finding.nearest import Spellings


class Listing:
    def __init__(self, tools: dict[str, Tool], bare: list[str], helper_names: dict[str, str]) -> None:
        """`bare` are the names that a tool executor serves. `helper_names` has the tool's name for each helper's."""
        self.tools = tools
        self.bare = bare
        self.helper_names = helper_names
        self._stubs: dict[str, str] = {}
        self._helpers: dict[tuple[str, bool], bytes] = {}

    @lazy
    def any_may_pause(self) -> bool:
        return any(item.may_pause for item in self.tools.values())

    @lazy
    def any_needs_approval(self) -> bool:
        return any(item.needs_approval for item in self.tools.values())

    def specs(self) -> list[ToolSpec]:
        return [item._spec for item in self.tools.values()] + list(map(_bare_spec, self.bare))

    def stubs(self, values: str) -> str:
        if values not in self._stubs:
            specs = [item._typed_spec for item in self.tools.values()] + list(map(_bare_spec, self.bare))
            self._stubs[values] = render_stubs(specs, values)
        return self._stubs[values]

    @lazy
    def finder(self) -> Finder:
        from .finding.entry import Entry
        from .finding.finder import Finder

        bare = [Entry(_bare_spec(name), None) for name in self.bare]
        return Finder([item._entry for item in self.tools.values()] + bare)

    @lazy
    def spellings(self) -> Spellings:
        from .finding.nearest import Spellings

        return Spellings(self.helper_names)

    def helpers(self, values: str, *, with_search: bool) -> bytes:
        """As the guest is told of them. A guest that is too old to have `search_tools` makes it like any other."""
        if (key := (values, with_search)) not in self._helpers:
            self._helpers[key] = self._described([*self.tools, *self.bare], values, with_search)
        return self._helpers[key]

    def helpers_among(self, words: Collection[str], values: str) -> bytes:
        names = sorted([self.helper_names[word] for word in words if word in self.helper_names])
        return self._described(names, values, SEARCH_HELPER in words)

    def _described(self, names: list[str], values: str, with_search: bool) -> bytes:
        described = [self.tools[name]._helper(values) if name in self.tools else _bare_helper(name) for name in names]
        if with_search and self.helper_names and SEARCH_HELPER not in self.helper_names:
            described.append(_search_helper())
        return b"[" + b",".join(described) + b"]" if described else b""


def _bare_spec(name: str) -> ToolSpec:
    return ToolSpec(name=name, description="", parameters={"type": "object", "additionalProperties": True})


@lru_cache(maxsize=1024)
def _bare_helper(name: str) -> bytes:
    return helper_description(_bare_spec(name), "plain")


@cache
def _search_helper() -> bytes:
    parameters = {"properties": {"query": {"type": "string"}}, "required": ["query"]}
    spec = ToolSpec(name=SEARCH_HELPER, description="", parameters=parameters, returns={"type": "string"})
    return helper_description(spec, "plain", name=SEARCH_TOOL)


@cache
def _warn_of_hiding(name: str) -> None:
    logger().warning("The tool %s hides Python's own %s() from the code. Consider another name", name, name)


def name_helpers(names: Iterable[str], helpers: dict[str, str]) -> dict[str, str]:
    """Adds to `helpers`, and returns it."""
    for name in names:
        helper = identifier(name)
        if helper in RESERVED_IN_GUEST:
            raise UsageError(f"The tool {name!r} would hide the sandbox's own {helper}. Give it another name")
        if hides_builtin(helper):
            _warn_of_hiding(helper)
        if helpers.setdefault(helper, name) != name:
            raise UsageError(f"The tools {helpers[helper]!r} and {name!r} would both be {helper}() in the code")
    return helpers
