"""The options that every adapter takes, each of which may be a function of the framework's context."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar
from uuid import UUID

from wasm_sandbox import UsageError

from .call import Files

Context = TypeVar("Context")
_FILES_VARY = "The working directory may hold files that were given to you. List it to see them."
_ANY_ORDER = "Calls that you send at once run in any order, so put steps that depend on each other into one."


@dataclass(frozen=True)
class Options(Generic[Context]):
    stateful: bool
    user: str | Callable[[Context], str | None] | None
    conversation: str | Callable[[Context], str] | None
    files: Files | Callable[[Context], Files | None] | None

    def __post_init__(self) -> None:
        if self.conversation is not None and not self.stateful:
            raise UsageError("conversation= names the state that lasts, so it needs stateful=True")
        if not callable(self.files):
            _checked(self.files)

    def user_in(self, context: Context) -> str | None:
        return self.user(context) if callable(self.user) else self.user

    def conversation_in(self, context: Context, frameworks: object, *, source: str) -> str:
        """`frameworks` is the framework's own id, and `source` says where an application sets that."""
        if self.conversation is not None:
            return conversation_id(self.conversation(context) if callable(self.conversation) else self.conversation)
        if frameworks is None:
            raise UsageError(f"stateful=True needs the id of the conversation. Set {source}, or pass conversation=")
        return conversation_id(frameworks)

    def files_in(self, context: Context) -> Files | None:
        return _checked(self.files(context)) if callable(self.files) else self.files

    # For a description that is written once, before any context is known.

    @property
    def fixed_user(self) -> str | None:
        return None if callable(self.user) else self.user

    @property
    def fixed_files(self) -> Files:
        return {} if callable(self.files) else self.files or {}

    @property
    def notice(self) -> str:
        return " ".join(
            filter(None, [_FILES_VARY if callable(self.files) else "", _ANY_ORDER if self.stateful else ""])
        )


def conversation_id(given: object) -> str:
    if not isinstance(given, str | int | UUID) or given == "":
        raise UsageError(f"The id of a conversation is text that is not empty, not {given!r:.80}")
    return str(given)


def _checked(files: Files | None) -> Files | None:
    if not isinstance(files, Mapping | None):
        raise UsageError(f"files must map names to text or bytes, not be a {type(files).__name__}")
    return files
