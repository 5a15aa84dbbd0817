"""One request, from its place in the queue to its result. Sync and async callers share all of it."""

from __future__ import annotations

import contextvars
import errno
import threading
import time
from contextlib import ExitStack

from .contract import CodeExecutionResult, Usage
from .control import Control, watchdog
from .endings import CANCELLED
from .engine.instance import Instance
from .errors import UsageError
from .guests.environment import Environment
from .guests.guest import Guest
from .guests.turn import take_turn
from .job import Job, Rejected
from .live import LiveOutside
from .mailbox import Mailbox
from .mounted import Mounted
from .plan import Plan
from .system.system import System
from .tools.gate import Gate


class Run:
    def __init__(self, plan: Plan, environment: Environment, mailbox: Mailbox[CodeExecutionResult]) -> None:
        self.control = Control(plan.request.cancel)
        self._plan = plan
        self._environment = environment
        self._mailbox = mailbox
        self._context = contextvars.copy_context()
        # Whoever takes this ends the run: its thread, or a cancel that comes while it queues or the guest compiles.
        self._claim = threading.Lock()

    def wait_in_line(self) -> None:
        self.control.on_stop(self._cancel_unstarted)
        if self._plan.request.cancel is not None:
            watchdog.watch(self.control.poll)

    def _cancel_unstarted(self) -> None:
        self.end_unstarted(CodeExecutionResult(error=CANCELLED.error, status="cancelled"))

    def end_unstarted(self, outcome: CodeExecutionResult | BaseException) -> None:
        if self._claim.acquire(blocking=False):
            self._end(outcome)

    def _end(self, outcome: CodeExecutionResult | BaseException) -> None:
        watchdog.forget(self.control.poll)
        self.control.release()
        self._mailbox.end(outcome)

    def perform(self) -> None:
        """Called on a guest thread. The instance is disposed of after the caller has its result."""
        if not self._claim.locked():
            with ExitStack() as afterwards:
                self._context.run(self._perform, afterwards)

    def _perform(self, afterwards: ExitStack) -> None:
        try:
            guest = self._environment.load()
            instance = guest.instantiate(self._plan.limits)
        except BaseException as error:
            return self.end_unstarted(error)
        afterwards.callback(guest.spares.give_back, instance)
        self.control.poll()
        if self._claim.acquire(blocking=False):
            try:
                self._end(self._execute(guest, instance))
            except Rejected as rejection:
                self._end(CodeExecutionResult(error=str(rejection), status="rejected"))
            except BaseException as error:
                self._end(error)

    def _execute(self, guest: Guest, instance: Instance) -> CodeExecutionResult:
        plan = self._plan
        request, job, limits = plan.request, plan.job, plan.limits
        gate = Gate(plan.catalogue, limits, plan.approve, self.control)
        outside = LiveOutside(gate, self.control, limits, seed=request.seed, loop=self._mailbox.loop)
        on_output = self._mailbox.put_output if request.on_output else None
        system = System(outside, limits, guest.layers, stdin=job.stdin, on_output=on_output)
        mounted = Mounted(plan.mounts, system, outside)
        _put_files(system, job)
        before = system.work_files()
        started = time.monotonic()
        self.control.start_clock(limits.timeout)
        try:
            ending = take_turn(instance, job, system, outside, self.control, limits)
        finally:
            outside.close()
        ending = mounted.settle(ending, self.control, limits)
        usage = Usage(
            fuel=instance.fuel_used,
            peak_memory_bytes=instance.memory.size,
            seconds=time.monotonic() - started,
            tool_seconds=outside.waited_for_tools,
        )
        return CodeExecutionResult(
            system.stdout.finish(),
            ending.text,
            ending.error,
            status=ending.status,
            value=ending.value,
            explicit=ending.explicit,
            stderr=system.stderr.finish(),
            exit_code=ending.exit_code,
            truncated=system.stdout.truncated or system.stderr.truncated,
            files={path: content for path, content in system.work_files().items() if before.get(path) != content},
            tool_calls=gate.records,
            usage=usage,
        )


def _put_files(system: System, job: Job) -> None:
    for path, content in job.files.items():
        try:
            system.put_file(path, content)
        except OSError as error:
            if error.errno == errno.ENOSPC:
                raise Rejected("The files do not fit in the file_bytes limit, or are too many") from None
            raise UsageError(f"files[{path!r}] cannot be made: {error.strerror}") from None
        except UnicodeEncodeError:
            raise UsageError(f"files[{path!r}] cannot be made: its name is not valid Unicode") from None
