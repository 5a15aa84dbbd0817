"""For code that takes any executor, such as an agent or a framework's adapter.

An executor need only have `execute`. Each function that is named after an optional method calls that method, or stands
in for it.
"""

from __future__ import annotations

import threading
from collections.abc import Iterable
from dataclasses import replace

from ._util.threads import off_loop
from .contract import CodeExecutionRequest, CodeExecutionResult, CodeExecutor, ExecutorInfo
from .errors import CallPaused
from .tools.observer import observe_calls
from .tools.tool import ToolLike
from .tools.toolbox import Toolbox

__all__ = ["CallPaused", "aexecute", "describe", "observe_calls", "toolbox_for"]


def describe(executor: CodeExecutor) -> ExecutorInfo:
    """What the executor offers. One that does not say is taken to run Python, with the default limits."""
    info: ExecutorInfo = getattr(executor, "describe", ExecutorInfo)()
    return info


def toolbox_for(executor: CodeExecutor, user: str | None = None, *, tools: Iterable[ToolLike] = ()) -> Toolbox:
    """The tools that a request with this `user` and these `tools` could call, the executor's own included."""
    if hasattr(executor, "toolbox_for"):
        toolbox: Toolbox = executor.toolbox_for(user, tools=tools)
        return toolbox
    return Toolbox(tools, user=user)


async def aexecute(executor: CodeExecutor, request: CodeExecutionRequest) -> CodeExecutionResult:
    """Runs the request without blocking the event loop.

    An executor that has only `execute` runs on a thread. A thread cannot be cancelled, so cancelling the task sets the
    request's `cancel`.
    """
    if hasattr(executor, "aexecute"):
        result: CodeExecutionResult = await executor.aexecute(request)
        return result
    cancel = request.cancel or threading.Event()
    try:
        result = await off_loop(executor.execute, replace(request, cancel=cancel))
    except BaseException:
        cancel.set()
        raise
    # This ends any tool call that the executor left behind. The caller's own event may serve other runs.
    if request.cancel is None:
        cancel.set()
    return result
