from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Self, Unpack

from .contract import CodeExecutionRequest, CodeExecutionResult, ExecutorInfo, RequestFields
from .errors import UsageError
from .guests.environment import Environment
from .job import Rejected
from .limits import DEFAULTS, Limits, inherit
from .mailbox import Mailbox
from .mount import Mount, index_mounts
from .plan import Defaults, make_plan
from .run import Run
from .scheduler import Scheduler
from .tools.catalogue import Catalogue
from .tools.gate import Approver
from .tools.loop import refuse_to_block_shared_loop
from .tools.tool import ToolLike, index_tools


class Sandbox:
    """Runs code in WebAssembly, each run in a fresh instance. It is thread-safe and cheap to make."""

    def __init__(
        self,
        *,
        tools: Iterable[ToolLike] = (),
        limits: Limits | None = None,
        mounts: Iterable[Mount] = (),
        packages: Iterable[str | os.PathLike[str]] = (),
        preload: Iterable[str] = (),
        approve: Approver | None = None,
        max_concurrency: int = 64,
    ) -> None:
        if isinstance(max_concurrency, bool) or not isinstance(max_concurrency, int) or max_concurrency < 1:
            raise UsageError(f"max_concurrency must be a whole number from 1, not {max_concurrency!r}")
        if approve is not None and not callable(approve):
            raise UsageError(f"approve must be a function, not {approve!r}")
        self._defaults = Defaults(index_tools(tools), inherit(limits, DEFAULTS), approve, index_mounts(mounts))
        self._environment = Environment(packages, preload)
        Catalogue(self._defaults.tools, None, None, None)  # raises now if two helpers would clash
        self._scheduler = Scheduler(max_concurrency)

    def run(self, code: str, **fields: Unpack[RequestFields]) -> CodeExecutionResult:
        """Shorthand for `execute(CodeExecutionRequest(code, **fields))`."""
        return self.execute(CodeExecutionRequest(code, **fields))

    async def arun(self, code: str, **fields: Unpack[RequestFields]) -> CodeExecutionResult:
        return await self.aexecute(CodeExecutionRequest(code, **fields))

    def execute(self, request: CodeExecutionRequest) -> CodeExecutionResult:
        """Whatever the code does comes back as a result. Ctrl-C stops the guest."""
        refuse_to_block_shared_loop()
        mailbox = Mailbox[CodeExecutionResult]()
        with self._started(request, mailbox):
            return mailbox.wait(request.on_output)

    async def aexecute(self, request: CodeExecutionRequest) -> CodeExecutionResult:
        """Async tools run on the caller's loop. Cancelling the task stops the guest."""
        import asyncio

        mailbox = Mailbox[CodeExecutionResult](asyncio.get_running_loop())
        with self._started(request, mailbox):
            return await mailbox.await_end(request.on_output)

    @contextmanager
    def _started(self, request: CodeExecutionRequest, mailbox: Mailbox[CodeExecutionResult]) -> Iterator[None]:
        try:
            run = Run(make_plan(request, self._defaults), self._environment, mailbox)
        except Rejected as rejection:
            mailbox.end(CodeExecutionResult(error=str(rejection), status="rejected"))
            yield
            return
        try:
            self._scheduler.submit(run)
            yield
        except BaseException:
            run.control.stop("cancelled")
            raise

    def describe(self) -> ExecutorInfo:
        mounts = {path: mount.mode for path, mount in self._defaults.mounts.items()}
        return ExecutorInfo(mounts=mounts, packages=self._environment.package_names, limits=self._defaults.limits)

    def close(self) -> None:
        """Cancels the runs that are under way or queued, and waits for them to stop."""
        self._scheduler.cancel_all()
        self._scheduler.drain()

    async def aclose(self) -> None:
        import asyncio

        self._scheduler.cancel_all()
        await asyncio.to_thread(self._scheduler.drain)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
