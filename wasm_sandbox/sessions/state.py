"""A session's state, and the stage on which each of its runs goes on from that state or rolls back to it."""

from __future__ import annotations

import base64
import copy
import logging
import threading
import weakref
from collections.abc import Mapping
from dataclasses import replace

from ..contract import CodeExecutionResult
from ..engine import idle as warm
from ..engine.checkpoint import take_checkpoint
from ..engine.instance import Instance
from ..engine.native import NativeError
from ..errors import ClosedError, SetupError, UsageError
from ..guests.environment import Environment
from ..guests.guest import Guest
from ..guests.job import Rejected, language_of
from ..guests.outcome import calls_note
from ..run.execution import Execution, Paused, Start
from ..run.plan import Plan
from ..tools.approval import Decided
from .snapshot import Snapshot

_log = logging.getLogger("wasm_sandbox")


class Holder:
    def __init__(self, environment: Environment, user: str | None, language: str, snapshot: Snapshot) -> None:
        self.environment = environment
        self.user = user
        self.language = language
        self.key = object()
        self.id = ""
        self._snapshot: Snapshot | None = snapshot
        # Held from before a caller has its result until the snapshot says the same.
        self.settling = threading.RLock()
        # The plan of the paused run, if that was made in this process.
        self.paused_plan: Plan | None = None
        weakref.finalize(self, warm.drop, self.key).atexit = False

    @property
    def snapshot(self) -> Snapshot:
        with self.settling:
            if self._snapshot is None:
                raise ClosedError("The session is closed")
            return self._snapshot

    def settle(self, snapshot: Snapshot | None, instance: Instance | None = None) -> None:
        """The caller holds `settling`. None closes the session."""
        self._snapshot = self._snapshot and snapshot
        if instance is not None:
            warm.keep(self.key, instance)
        if self._snapshot is None:
            self.paused_plan = None
            warm.drop(self.key)

    @property
    def is_closed(self) -> bool:
        return self._snapshot is None


class SessionStage:
    def __init__(self, holder: Holder, resumes: Paused | None = None, decided: Mapping[str, Decided] | None = None):
        self.lane: object | None = holder.key
        self._holder = holder
        self._resumes = resumes
        self._decided = decided or {}
        self._kept: Execution | None = None

    def check(self, plan: Plan) -> None:
        if language_of(plan.request.language) != self._holder.language:
            raise Rejected(f"This session runs {self._holder.language}. Write that")

    def enter(self, plan: Plan) -> Start:
        holder = self._holder
        self._before = before = holder.snapshot
        if before.paused is not self._resumes:
            raise UsageError("The run was resumed already" if self._resumes else "The session is paused. Call resume()")
        guest = before.guest or holder.environment.load(holder.language)
        instance = warm.take(holder.key) or _restored(guest, before, plan)
        return Start(guest, instance, before.system, before.times, before.paused, self._decided)

    def conclude(self, execution: Execution, result: CodeExecutionResult) -> CodeExecutionResult:
        holder = self._holder
        if result.status in ("ok", "error") and execution.ending.can_continue:
            holder.settling.acquire()
            self._kept, holder.paused_plan = execution, None
            return result
        with holder.settling:
            holder.settle(replace(self._before, guest=execution.start.guest, paused=execution.paused))
            holder.paused_plan = execution.plan if execution.paused else None
        if execution.paused:
            return replace(result, files={}, pending=copy.deepcopy(result.pending))
        status = "error" if result.status == "ok" else result.status
        error = f"{result.error or 'The code ended the interpreter'}\n{_rollback_note(execution, result)}"
        return replace(result, status=status, error=error, files={}, rolled_back=True)

    def leave(self, start: Start) -> None:
        guest, instance = start.guest, start.instance
        if (execution := self._kept) is None:
            return instance.close()
        try:
            snapshot = Snapshot(guest, take_checkpoint(instance, guest.image), *execution.final_state())
        except Exception:
            _log.exception("A session's state could not be kept, so the session is closed")
            self._holder.settle(None, instance)
        else:
            self._holder.settle(snapshot, instance)
        finally:
            self._holder.settling.release()

    def describe(self, execution: Execution | None, *, full: bool) -> dict[str, str]:
        fields = {"session": self._holder.id}
        if full and execution is not None:
            from .blob import encode

            before = replace(self._before, guest=execution.start.guest, paused=None)
            fields["start"] = base64.b64encode(encode(before, self._holder.user, compact=True, key=None)).decode()
        return fields


def _restored(guest: Guest, snapshot: Snapshot, plan: Plan) -> Instance:
    instance = guest.instantiate(plan.limits)
    try:
        if snapshot.memory is not None:
            snapshot.memory.restore(instance)
    except NativeError as error:
        instance.close()
        raise SetupError(f"The host has no room for the session's memory: {error}") from error
    return instance


def _rollback_note(execution: Execution, result: CodeExecutionResult) -> str:
    happened = calls_note(result.tool_calls, execution.player.happened if execution.player else ())
    return f"The session was rolled back: its variables and files are as before this run. {happened}"
