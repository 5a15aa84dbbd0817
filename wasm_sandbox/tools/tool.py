from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property, partial
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, overload
from weakref import WeakKeyDictionary

from ..errors import UsageError
from ..limits import check_duration
from .call import ToolSpec
from .names import name_problem
from .stubs import helper_description
from .validation.arguments import Arguments, Schema

if TYPE_CHECKING:
    from .finding.entry import Entry

# Reading a signature takes about a millisecond, and a sandbox must be cheap to make.
_functions: WeakKeyDictionary[object, Arguments] = WeakKeyDictionary()
_methods: WeakKeyDictionary[object, Arguments] = WeakKeyDictionary()


class Tool:
    """A host function, sync or async, that code in the sandbox may call."""

    # Catalogues that were made before a tool was given to another user must not be used after it.
    _owner_changes = 0

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        name: str | None = None,
        description: str | None = None,
        schema: dict[str, Any] | None = None,
        returns: dict[str, Any] | None = None,
        user: str | None = None,
        needs_approval: bool = False,
        timeout: float | None = None,
        group: str | None = None,
        may_pause: bool = False,
    ) -> None:
        if not callable(function):
            raise UsageError(f"A tool is a function or a Tool, not {function!r}")
        named = function.func if isinstance(function, partial) else function
        if name is None and not (name := getattr(named, "__name__", "")).isidentifier():
            raise UsageError(f"{function!r} has no name of its own. Use Tool(function, name=...)")
        if problem := name_problem(name):
            raise UsageError(f"Bad tool name {name!r}: {problem}")
        if user is not None and not (isinstance(user, str) and user):
            raise UsageError(f"A tool's user is non-empty text, or None for a shared tool, not {user!r}")
        if not isinstance(description, str | None):
            raise UsageError(f"A tool's description is text, not {description!r}")
        if group is not None and name_problem(group):
            raise UsageError(f"A tool's group is a short name, not {group!r:.200}")
        if not isinstance(returns, dict | None):
            raise UsageError(f"returns must be a JSON Schema, as a dict, not {returns!r}")
        check_duration("timeout", timeout)
        self.function = function
        self.name = str(name)
        # getdoc() would give a class the docstring of its base.
        doc = inspect.cleandoc(named.__doc__ or "") if isinstance(named, type) else inspect.getdoc(named) or ""
        self.description = doc if description is None else description
        self._user = user
        self.needs_approval = needs_approval
        self.timeout = timeout
        self.group = group
        self.may_pause = may_pause
        self._schema = schema
        self._returns = copy.deepcopy(returns)
        self._helpers: dict[str, bytes] = {}
        self._arguments = _arguments_of(function, schema)

    @property
    def user(self) -> str | None:
        return self._user

    @user.setter
    def user(self, user: str | None) -> None:
        self._user = user
        Tool._owner_changes += 1

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Calls the function directly, with no gate."""
        return self.function(*args, **kwargs)

    def __get__(self, owner: object, kind: type | None = None) -> Tool:
        """Lets `@tool` decorate a method."""
        if owner is None or not isinstance(self.function, FunctionType):
            return self
        return self.replace(function=MethodType(self.function, owner))

    def replace(self, **changes: Any) -> Tool:
        """A copy, with some of the constructor's arguments changed."""
        names = ("function", "name", "description", "user", "needs_approval", "timeout", "group", "may_pause")
        options: dict[str, Any] = {name: getattr(self, name) for name in names}
        options |= {"schema": self._schema, "returns": self._returns}
        return Tool(**options | changes)

    def __repr__(self) -> str:
        return f"Tool({self.name!r}, user={self.user!r})"

    @cached_property
    def _only_blocks(self) -> bool:
        """Whether a call is no more than running the function to its end."""
        may_be_held = self.needs_approval or self.may_pause
        return not (may_be_held or self.timeout or inspect.iscoroutinefunction(self.function))

    @cached_property
    def _bind_simply(self) -> Callable[[bytes], dict[str, Any]] | None:
        """None unless calls of it can be simple, as the gate says."""
        return self._arguments.bind_simply if self._only_blocks else None

    @cached_property
    def _spec(self) -> ToolSpec:
        schema, returns = self._arguments.schema, self._returns or self._arguments.returns
        return ToolSpec(name=self.name, description=self.description, parameters=schema, returns=returns)

    @cached_property
    def _typed_spec(self) -> ToolSpec:
        """For stubs, which can name types that JSON lacks."""
        schema, returns = self._arguments.typed_schemas or (self._spec.parameters, None)
        return replace(self._spec, parameters=schema, returns=self._returns or returns or self._spec.returns)

    @cached_property
    def _entry(self) -> Entry:
        from .finding.entry import Entry

        return Entry(self._typed_spec, self.group)

    def _helper(self, values: str) -> bytes:
        if values not in self._helpers:
            self._helpers[values] = helper_description(self._typed_spec, values)
        return self._helpers[values]


def _arguments_of(function: Callable[..., Any], schema: Schema | None) -> Arguments:
    # Both libraries are slow to import, and many programs have no tools.
    if schema is not None:
        from .validation.schemas import SchemaArguments

        return SchemaArguments(function, schema)
    from .validation.signatures import SignatureArguments

    key, known = (function.__func__, _methods) if inspect.ismethod(function) else (function, _functions)
    if not isinstance(key, FunctionType):
        return SignatureArguments(function)
    if key not in known:
        known[key] = SignatureArguments(function)
    return known[key]


ToolLike = Tool | Callable[..., Any]
ToolIndex = dict[tuple[str | None, str], Tool]


def index_tools(tools: Iterable[ToolLike]) -> ToolIndex:
    """By user and name."""
    if isinstance(tools, str | dict) or not isinstance(tools, Iterable):
        raise UsageError("tools must be a list of functions or Tools")
    index: ToolIndex = {}
    for item in tools:
        made = item if isinstance(item, Tool) else Tool(item)
        if (made.user, made.name) in index:
            raise UsageError(f"Two tools are named {made.name!r}")
        index[made.user, made.name] = made
    return index


@overload
def tool(function: Callable[..., Any], /) -> Tool: ...
@overload
def tool(
    *,
    name: str | None = None,
    description: str | None = None,
    schema: dict[str, Any] | None = None,
    returns: dict[str, Any] | None = None,
    user: str | None = None,
    needs_approval: bool = False,
    timeout: float | None = None,
    group: str | None = None,
    may_pause: bool = False,
) -> Callable[[Callable[..., Any]], Tool]: ...
def tool(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """`Tool` as a decorator: `@tool`, or `@tool(name=..., ...)`."""
    return partial(Tool, **options) if function is None else Tool(function, **options)
