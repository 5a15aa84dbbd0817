"""An executor's optional methods, for any executor."""

from __future__ import annotations

import threading
from dataclasses import replace

from .._util.threads import off_loop
from ..contract import CodeExecutionRequest, CodeExecutionResult, CodeExecutor, ExecutorInfo


def info_of(executor: CodeExecutor) -> ExecutorInfo:
    info: ExecutorInfo = getattr(executor, "describe", ExecutorInfo)()
    return info


async def aexecute(executor: CodeExecutor, request: CodeExecutionRequest) -> CodeExecutionResult:
    """Sets the request's `cancel` when it stops waiting for a thread."""
    if hasattr(executor, "aexecute"):
        result: CodeExecutionResult = await executor.aexecute(request)
        return result
    cancel = request.cancel or threading.Event()
    try:
        return await off_loop(executor.execute, replace(request, cancel=cancel))
    finally:
        cancel.set()
