"""`run_many` and `arun_many`, for every executor."""

from __future__ import annotations

import inspect
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Generator, Iterable, Sized
from contextlib import aclosing
from typing import Any, Generic, TypeVar

from ..contract import CodeExecutionRequest, CodeExecutionResult
from ..errors import UsageError
from ..limits import require_count
from .mailbox import Mailbox, TaskMailbox, ThreadMailbox

Item = CodeExecutionRequest | str
# Is told how many results there have been, and how many there will be if that is known.
ProgressListener = Callable[[int, int | None], Any]
M = TypeVar("M", bound=Mailbox)


class Batches:
    """What an executor gets for supplying `_submit`."""

    # How many runs of a batch are under way at a time, unless the caller says.
    _batch_concurrency: int

    def _submit(self, request: CodeExecutionRequest, mailbox: Mailbox) -> None:
        """Starts or queues a run, which will end in the mailbox."""
        raise NotImplementedError

    def _request_for(self, code: str) -> CodeExecutionRequest:
        return CodeExecutionRequest(code)

    def run_many(
        self, requests: Iterable[Item], *, concurrency: int | None = None, on_progress: ProgressListener | None = None
    ) -> Generator[CodeExecutionResult, None, None]:
        """Runs requests, or plain code, several at a time, and yields the results in order.

        Nothing runs until you iterate. It stays at most `concurrency` requests ahead of you, so they may be endless.
        An exception is raised in the place of its result. That, or closing the iterator, cancels the runs ahead.
        """
        if isinstance(requests, str | bytes) or not isinstance(requests, Iterable):
            raise UsageError("run_many() takes an iterable of requests or of code")
        return _in_order(requests, _Window(self, ThreadMailbox, requests, concurrency, on_progress))

    def arun_many(
        self,
        requests: Iterable[Item] | AsyncIterable[Item],
        *,
        concurrency: int | None = None,
        on_progress: ProgressListener | None = None,
    ) -> AsyncGenerator[CodeExecutionResult, None]:
        """As `run_many`, for `async for`. The requests and `on_progress` may be async."""
        if isinstance(requests, str | bytes) or not isinstance(requests, Iterable | AsyncIterable):
            raise UsageError("arun_many() takes an iterable of requests or of code")
        return _in_order_async(requests, _Window(self, TaskMailbox, requests, concurrency, on_progress))


class _Window(Generic[M]):
    """The runs of a batch whose results the caller has not had yet, the oldest first."""

    def __init__(
        self,
        executor: Batches,
        new_mailbox: Callable[[], M],
        requests: object,
        size: int | None,
        on_progress: ProgressListener | None,
    ) -> None:
        self.size = executor._batch_concurrency if size is None else size
        require_count("concurrency", self.size)
        if on_progress is not None and not callable(on_progress):
            raise UsageError(f"on_progress must be a function, not {on_progress!r}")
        self.mailboxes: deque[M] = deque()
        self._executor = executor
        self._new_mailbox = new_mailbox
        self._on_progress = on_progress
        self._total = len(requests) if isinstance(requests, Sized) else None
        self._done = 0
        self.is_filling = True

    @property
    def wants_more(self) -> bool:
        """A result that is ready goes first, since the next request may be slow to come."""
        if self.mailboxes and self.mailboxes[0].has_ended:
            return False
        return self.is_filling and len(self.mailboxes) < self.size

    def add(self, item: Item) -> None:
        mailbox = self._new_mailbox()
        self.mailboxes.append(mailbox)
        try:
            self._executor._submit(self._executor._request_for(item) if isinstance(item, str) else item, mailbox)
        except Exception as error:
            self.is_filling = False
            mailbox.end(error)

    def stop_filling(self, error: Exception) -> None:
        """With what the requests' iterator raised."""
        self.is_filling = False
        if not isinstance(error, StopIteration | StopAsyncIteration):
            self.mailboxes.append(self._new_mailbox())
            self.mailboxes[-1].end(error)

    def advance(self) -> object:
        """Once the oldest has given its result. Returns what `on_progress` does."""
        self.mailboxes.popleft()
        self._done += 1
        return self._on_progress and self._on_progress(self._done, self._total)

    def cancel(self) -> None:
        # The newest first, so that a cancelled run does not make room for a queued one.
        while self.mailboxes:
            self.mailboxes.pop().cancel()


def _in_order(requests: Iterable[Item], window: _Window[ThreadMailbox]) -> Generator[CodeExecutionResult, None, None]:
    items = iter(requests)
    try:
        while True:
            while window.wants_more:
                try:
                    item = next(items)
                except Exception as error:
                    window.stop_filling(error)
                else:
                    window.add(item)
            if not window.mailboxes:
                return
            result = window.mailboxes[0].wait()
            if inspect.iscoroutine(pending := window.advance()):
                pending.close()
                raise UsageError("An async on_progress needs arun_many()")
            yield result
    finally:
        window.cancel()


async def _in_order_async(
    requests: Iterable[Item] | AsyncIterable[Item], window: _Window[TaskMailbox]
) -> AsyncGenerator[CodeExecutionResult, None]:
    import asyncio

    room, arrivals = asyncio.Semaphore(window.size), asyncio.Queue[bool]()

    async def feed() -> None:
        """A task of its own, so that a result need not wait for the next request."""
        try:
            async with aclosing(_each(requests)) as items:
                while window.is_filling and await room.acquire():
                    window.add(await anext(items))
                    arrivals.put_nowait(True)
        except Exception as error:
            window.stop_filling(error)
            arrivals.put_nowait(True)
        finally:
            arrivals.put_nowait(False)

    feeding = asyncio.create_task(feed())
    try:
        while await arrivals.get() and window.mailboxes:
            result = await window.mailboxes[0].wait()
            if inspect.isawaitable(pending := window.advance()):
                await pending
            yield result
            room.release()
        await feeding
    finally:
        window.cancel()
        if feeding.cancel():
            await asyncio.wait([feeding])


async def _each(requests: Iterable[Item] | AsyncIterable[Item]) -> AsyncGenerator[Item, None]:
    if isinstance(requests, AsyncIterable):
        async for item in requests:
            yield item
    else:
        for item in requests:
            yield item
