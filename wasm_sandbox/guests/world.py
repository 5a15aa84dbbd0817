"""What lies outside a guest while it does one job."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

from ..system.output import Output
from .tool_calls import ToolCalls

if TYPE_CHECKING:
    from ..system.system import System


class World(Protocol):
    """Most runs only print, so `system` and `tools` may be made when they are first read."""

    stdout: Output
    stderr: Output
    # Whether `system` has been made.
    has_system: bool

    @property
    def system(self) -> System: ...

    @property
    def tools(self) -> ToolCalls: ...

    def explain(self, error: str) -> str:
        """Adds what only the host knows to the error that ended the job."""


class ReadyWorld:
    has_system = True

    def __init__(self, system: System, tools: ToolCalls) -> None:
        self.system = system
        self.tools = tools
        self.stdout = system.stdout
        self.stderr = system.stderr

    def explain(self, error: str) -> str:
        return error
