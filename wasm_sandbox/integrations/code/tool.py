"""The code tool: it describes itself, runs a call's code where that belongs, and resumes it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from wasm_sandbox import CodeExecutionRequest, CodeExecutor, Sandbox, Session, UsageError
from wasm_sandbox._support import USUAL_MAX_IDLE, NoSuchSession, SessionPaused, ToolLike, require_count
from wasm_sandbox.executors import describe, toolbox_for

from . import description as wording
from .answer import Answer, answer_to, failure
from .arguments import Malformed, Program, read_program
from .call import Call, Waiting
from .keeper import Keeper
from .options import conversation_id
from .steps import Execute, Resume, Steps, carry_out, carry_out_async
from .visit import ANOTHER_WAITS, Visit

# For each pending call's id: True, False, or a reason to refuse.
Decisions = Mapping[str, bool | str]
_NOBODY_TO_ASK = "there is nobody to ask for approval"


class CodeTool:
    """Threads and event loops can share one. It must outlive its calls, since it keeps what is not in a store."""

    def __init__(
        self,
        executor: CodeExecutor | None,
        *,
        stateful: bool = False,
        session_prefix: str = "code",
        max_idle_conversations: int = USUAL_MAX_IDLE,
        description_budget: int | None = wording.USUAL_BUDGET,
    ) -> None:
        if not isinstance(executor, CodeExecutor | None):
            raise UsageError(f"executor must have an execute() method, as a Sandbox does, not {executor!r}")
        if description_budget is not None:
            require_count("description_budget", description_budget, lowest=wording.MCP_BUDGET)
        self._executor = executor or Sandbox()
        if stateful and not hasattr(self._executor, "session"):
            raise UsageError("stateful=True needs an executor that has sessions, such as a Sandbox")
        self.stateful, self._budget = stateful, description_budget
        self._keeper = Keeper(self._executor, stateful=stateful, prefix=session_prefix, max_idle=max_idle_conversations)

    def description(
        self, tools: Iterable[ToolLike], user: str | None, *, files: Iterable[str] = (), notice: str = ""
    ) -> wording.Description:
        """With the tools that `user` may call, the names of the `files` that are given, and the adapter's `notice`."""
        is_one_session = isinstance(self._executor, Session)
        state = wording.LASTS_UNTIL_RESET if self.stateful else wording.LASTS if is_one_session else wording.FRESH
        info, toolbox = describe(self._executor), toolbox_for(self._executor, user, tools=tools)
        return wording.describe_tool(info, toolbox, state=state, files=list(files), notice=notice, budget=self._budget)

    def names(self, tools: Iterable[ToolLike], user: str | None) -> list[str]:
        """Of the tools that `user` may call, the executor's own included."""
        return [spec.name for spec in toolbox_for(self._executor, user, tools=tools).specs]

    def schema(self) -> dict[str, Any]:
        return wording.schema_of(describe(self._executor), may_reset=self.stateful)

    def search(self, arguments: Mapping[str, Any], tools: Iterable[ToolLike], user: str | None) -> Answer:
        """`search_tools`, with the model's arguments."""
        if not isinstance(query := arguments.get("query"), str):
            return failure("query must be text")
        toolbox = toolbox_for(self._executor, user, tools=tools)
        return Answer(toolbox.search(query, describe(self._executor).values), is_error=False)

    def run(self, call: Call) -> Answer | Waiting:
        """Only a call that `can_wait` gives a Waiting. Never use it to go on after a decision: it starts anew."""
        return carry_out(self._run(call))

    async def arun(self, call: Call) -> Answer | Waiting:
        return await carry_out_async(self._run(call))

    def resume(self, call: Call, decisions: Decisions) -> Answer | Waiting:
        """Goes on with that call's run. If it no longer waits for exactly these calls, nothing runs."""
        return carry_out(self._resume(call, decisions))

    async def aresume(self, call: Call, decisions: Decisions) -> Answer | Waiting:
        return await carry_out_async(self._resume(call, decisions))

    def waiting(self, call: Call) -> Waiting | None:
        """What that call's run waits for, if it does. It may block."""
        if not call.can_wait or (info := describe(self._executor)).sessions == "none":
            return None
        hold = self._keeper.hold(call, info)
        visit = Visit(hold.conversation, call, lasts=self.stateful)
        try:
            return visit.find_pause()
        except NoSuchSession:
            return None
        finally:
            self._keeper.release(hold, delete=visit.found_nothing and not (self.stateful or hold.has_company))

    def give_up(self, call: Call) -> Answer | None:
        """Ends that call's run where it waits, if it does, and tells what it had done. It may block."""
        if not (call.can_wait and self.can_pause()):
            return None
        hold = self._keeper.hold(call, describe(self._executor))
        visit, answer = Visit(hold.conversation, call, lasts=self.stateful), None
        try:
            return (answer := visit.give_up() if visit.find_pause() else None)
        except NoSuchSession:
            return None
        finally:
            is_over = answer is not None or (visit.found_nothing and not hold.has_company)
            self._keeper.release(hold, delete=is_over and not self.stateful)

    def can_pause(self) -> bool:
        """Whether the executor has the sessions that it takes. It may block."""
        return describe(self._executor).sessions != "none"

    def delete_conversation(self, conversation: str, user: str | None) -> None:
        """For the application. It may block."""
        if not self.stateful:
            raise UsageError("There is no conversation to delete without stateful=True")
        self.forget(Call({}, conversation=conversation_id(conversation), user=user))

    def forget(self, call: Call) -> None:
        """Deletes that call's conversation, or without state its paused run. It may block."""
        if (info := describe(self._executor)).sessions == "none" or not (self.stateful or call.can_wait):
            return
        hold = self._keeper.hold(call, info)
        try:
            Visit(hold.conversation, call, lasts=self.stateful).find_pause()  # opens what is to be deleted
        finally:
            self._keeper.release(hold, delete=True)

    def _run(self, call: Call) -> Steps[Answer | Waiting]:
        info = describe(self._executor)
        try:
            program = read_program(call.arguments, info.languages, may_reset=self.stateful)
        except Malformed as problem:
            return failure(str(problem))
        needs_session = self.stateful or (info.sessions != "none" and self._may_pause(call))
        if not needs_session or program.language not in info.languages:
            return answer_to((yield Execute(self._executor, _request(program, call, with_files=True))), {})
        hold = self._keeper.hold(call, info)
        visit, outcome = Visit(hold.conversation, call, lasts=self.stateful), None
        try:
            if refusal := visit.begin(program, has_company=hold.has_company, has_run_before=hold.has_run_before):
                return refusal
            result = yield Execute(visit.session, _request(program, call, with_files=not self.stateful))
            while result.status == "paused" and not call.can_wait:
                visit.take_in(result)
                refusals = {pending.id: _NOBODY_TO_ASK for pending in result.pending}
                result = yield Resume(visit.session, refusals, _fields(call))
            if self.stateful and result.status != "rejected" and not result.rolled_back:
                self._keeper.note_run(hold)
            return (outcome := visit.end(result))
        except SessionPaused:
            return failure(ANOTHER_WAITS)
        finally:
            self._keeper.release(hold, delete=not self.stateful and not isinstance(outcome, Waiting))

    def _resume(self, call: Call, decisions: Decisions) -> Steps[Answer | Waiting]:
        hold = self._keeper.hold(call, describe(self._executor))
        visit, is_over = Visit(hold.conversation, call, lasts=self.stateful), False
        try:
            waiting = visit.find_pause()
            if waiting is None or decisions.keys() != {pending.id for pending in waiting.pending}:
                is_over = visit.found_nothing and not hold.has_company
                return visit.gone()
            try:
                result = yield Resume(visit.session, decisions, _fields(call))
            except UsageError:
                if visit.session.pending == waiting.pending:
                    raise
                return visit.gone()  # another request was quicker
            outcome = visit.end(result)
            is_over = isinstance(outcome, Answer)
            return outcome
        except NoSuchSession:
            return visit.gone()
        finally:
            self._keeper.release(hold, delete=is_over and not self.stateful)

    def _may_pause(self, call: Call) -> bool:
        if not call.can_wait:
            return False
        if call.approve is not None:
            return any(getattr(tool, "may_pause", False) for tool in call.tools)
        return toolbox_for(self._executor, call.user, tools=call.tools).may_pause


def _fields(call: Call) -> dict[str, Any]:
    """What a resumed run is given anew. The tools of the call that started it belong to a context that has ended."""
    return {"tools": call.tools, "approve": call.approve} | ({"limits": call.limits} if call.limits else {})


def _request(program: Program, call: Call, *, with_files: bool) -> CodeExecutionRequest:
    files = call.files if with_files else None
    return CodeExecutionRequest(program.code, language=program.language, user=call.user, files=files, **_fields(call))
