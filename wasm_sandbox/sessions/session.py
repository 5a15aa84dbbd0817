from __future__ import annotations

import copy
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

from .._util.closing import Closing
from .._util.threads import off_loop
from ..contract import CodeExecutionRequest, CodeExecutionResult, ExecutorInfo, RequestFields
from ..errors import UsageError
from ..limits import require_count, tighter
from ..mount import check_writes
from ..run.batches import Batches
from ..run.mailbox import Mailbox, await_for, wait_for
from ..run.plan import Plan, Settings, make_plan, require_request
from ..tools.approval import Decisions, match_decisions
from ..tools.call import ToolCall
from ..tools.tool import ToolLike
from ..tools.toolbox import Toolbox
from .files import SessionFiles
from .history import Turn
from .state import Resumption, State

if TYPE_CHECKING:
    from .home import Home

_FIXED_BY_THE_PAUSED_RUN = ("language", "inputs", "stdin", "files", "seed")


class Session(Batches, Closing):
    """An interpreter whose state lasts, from an executor's `session` or `load`. Its runs take turns."""

    # So that no run of a batch changes the state before the caller has asked for its result.
    _batch_concurrency = 1

    def __init__(self, state: State, settings: Settings, home: Home) -> None:
        self._state = state
        self._settings = settings
        self._home = home

    @property
    def id(self) -> str | None:
        """What it is called in the store. None if it ends with this object."""
        return self._state.id

    @property
    def user(self) -> str | None:
        return self._state.user

    @property
    def files(self) -> SessionFiles:
        return SessionFiles(self._state, self.describe)

    def run(self, code: str, **fields: Unpack[RequestFields]) -> CodeExecutionResult:
        return self.execute(self._request(code, fields))

    async def arun(self, code: str, **fields: Unpack[RequestFields]) -> CodeExecutionResult:
        return await self.aexecute(self._request(code, fields))

    def _request(self, code: str, fields: RequestFields) -> CodeExecutionRequest:
        return CodeExecutionRequest(code, **fields | {"language": fields.get("language") or self._state.language})

    def execute(self, request: CodeExecutionRequest) -> CodeExecutionResult:
        return wait_for(self._submit, request)

    async def aexecute(self, request: CodeExecutionRequest) -> CodeExecutionResult:
        return await await_for(self._submit, request)

    def _submit(self, request: CodeExecutionRequest, mailbox: Mailbox) -> None:
        self._home.submit(self._plan(request), self._state, None, mailbox)

    def _request_for(self, code: str) -> CodeExecutionRequest:
        return self._request(code, {})

    def _plan(self, request: CodeExecutionRequest) -> Plan:
        require_request(request)
        self._state.require_open()
        self._require_owner(request.user)
        settings = replace(self._settings, values="plain") if self._state.has_plain_values else self._settings
        plan = make_plan(request, settings, continues=True)
        return (
            plan._replace(type_check=plan.type_check.in_session(self._state, self._home)) if plan.type_check else plan
        )

    def _require_owner(self, user: str | None) -> None:
        if user and user != self._state.user:
            raise UsageError("A session belongs to the user that it was made for")

    @property
    def pending(self) -> tuple[ToolCall, ...]:
        """The calls that a paused run waits for."""
        paused = self._state.paused()
        return copy.deepcopy(paused.pending) if paused else ()

    def resume(self, decisions: Decisions, **fields: Unpack[RequestFields]) -> CodeExecutionResult:
        """`decisions` is a bool for all pending calls, or for each call's id a bool or a reason to refuse."""
        plan, resumption = self._resumed(decisions, fields)
        return wait_for(partial(self._home.submit, plan, self._state), resumption)

    async def aresume(self, decisions: Decisions, **fields: Unpack[RequestFields]) -> CodeExecutionResult:
        plan, resumption = await off_loop(self._resumed, decisions, fields)
        return await await_for(partial(self._home.submit, plan, self._state), resumption)

    def _resumed(self, decisions: Decisions, fields: RequestFields) -> tuple[Plan, Resumption]:
        if (paused := self._state.paused()) is None:
            raise UsageError("The session is not paused")
        if fixed := [name for name in _FIXED_BY_THE_PAUSED_RUN if name in fields]:
            raise UsageError(f"A paused run keeps its {fixed[0]}")
        if (earlier := self._state.paused_plan) is not None and earlier[0] == paused.id:
            request = earlier[1].request
        else:
            limits = tighter(paused.limits, self.describe().limits)
            bounds: RequestFields = {"limits": limits, "tool_names": paused.tool_names}
            request = self._request(paused.job.code.decode(errors="replace"), bounds)
        changes: dict[str, Any] = {"on_output": None, "cancel": None, "inputs": None, "files": None, **fields}
        if fields.get("tool_names") is None:
            changes.pop("tool_names", None)
        plan = self._plan(replace(request, **changes))
        if missing := [path for path in paused.mounts if path not in plan.mounts]:
            raise UsageError(f"The paused run had a mount at {missing[0]!r}. Give it again")
        check_writes(plan.mounts, paused.job.files)
        decided = match_decisions(paused.pending, decisions)
        return plan._replace(job=paused.job, type_check=None), Resumption(
            paused, decided, not isinstance(decisions, bool)
        )

    def drop(self) -> None:
        """Gives up the run that waits for approval. The session is as before that run."""
        self._state.drop()

    async def adrop(self) -> None:
        await off_loop(self.drop)

    def history(self) -> list[Turn]:
        """The turns that it can go back to, the oldest first. The last is where it stands."""
        return self._state.history()

    async def ahistory(self) -> list[Turn]:
        return await off_loop(self.history)

    def rewind(self, turn: int | Turn) -> None:
        """Goes back to the state after that turn. Later turns, and a paused run, are gone."""
        self._state.rewind(_number(turn))

    async def arewind(self, turn: int | Turn) -> None:
        await off_loop(self.rewind, turn)

    def fork(self, *, id: str | None = None, turn: int | Turn | None = None) -> Session:
        """An independent copy, as of that turn or the last. With an `id`, which must be new, it is stored."""
        return Session(self._state.fork(id, None if turn is None else _number(turn)), self._settings, self._home)

    async def afork(self, *, id: str | None = None, turn: int | Turn | None = None) -> Session:
        return await off_loop(self.fork, id=id, turn=turn)

    def save(self, *, compact: bool = False, key: bytes | str | None = None) -> bytes:
        """For `Sandbox.load`. A compact blob leaves out the guest's files, and opens only under this same build."""
        return self._state.save(compact, key)

    async def asave(self, *, compact: bool = False, key: bytes | str | None = None) -> bytes:
        return await off_loop(self.save, compact=compact, key=key)

    def describe(self) -> ExecutorInfo:
        info = replace(self._home.describe(self._settings), languages=(self._state.language,), sessions="none")
        return replace(info, values="json") if self._state.has_plain_values else info

    def toolbox_for(self, user: str | None = None, *, tools: Iterable[ToolLike] = ()) -> Toolbox:
        """The tools that a run with this `user` and these `tools` could call, behind a new gate."""
        self._require_owner(user)
        return self._settings.toolbox_for(user, tools)

    def close(self) -> None:
        """Cancels this object's runs, and frees its memory. A stored session stays in its store."""
        self._state.close()
        self._home.cancel(self._state)

    def delete(self) -> None:
        """Closes it, and removes it from its store."""
        self.close()
        self._state.delete()

    async def adelete(self) -> None:
        await off_loop(self.delete)


def _number(turn: int | Turn) -> int:
    number = turn.turn if isinstance(turn, Turn) else turn
    require_count("turn", number, lowest=0)
    return number
