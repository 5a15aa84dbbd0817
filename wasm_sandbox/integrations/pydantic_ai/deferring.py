"""A run that waits for approval, as a deferred call of `run_code`.

Every pause of a run has the id of the model's one call, so an approval does not say which pause it is for. The calls
that were shown are therefore noted in the model's response, which comes back in the message history.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.exceptions import ApprovalRequired
from pydantic_ai.messages import ModelResponse, ToolReturnPart

from wasm_sandbox import UsageError
from wasm_sandbox._support import as_plain, check_decisions, off_loop

from ..code import NO_LONGER_WAITS, Answer, Call, CodeTool, Waiting, failure, fingerprint
from .surroundings import Surroundings
from .wrapping import Serving

_KEY = "wasm_sandbox"
_UNKNOWN_PAUSE = (
    "The message history does not say which of the code's calls was approved. "
    "Resume with the run's all_messages(), or pass the requests' metadata in DeferredToolResults"
)


async def run_or_defer(
    code_tool: CodeTool, call: Call, ctx: RunContext[Any], served: Serving, around: Surroundings
) -> Answer:
    shown = _shown(ctx) if ctx.tool_call_approved else None
    served.can_pause = _takes_deferral(ctx) and await off_loop(code_tool.can_pause)
    call = replace(call, reply=fingerprint(ctx.run_id, ctx.run_step), memo=served.memo)
    if served.can_pause or shown:
        call = replace(call, id=fingerprint(ctx.tool_call_id, call.arguments))
    outcome: Answer | Waiting
    if ctx.tool_call_approved and (waiting := await off_loop(code_tool.waiting, call)):
        if shown is None:
            raise UsageError(_UNKNOWN_PAUSE)
        served.memo.update(waiting.memo)
        # An answer that comes twice must not approve the run's next call, which is shown instead.
        outcome = await _resume(code_tool, call, ctx, served, waiting) if shown == _name(call, waiting) else waiting
    elif shown:
        outcome = failure(NO_LONGER_WAITS)
    elif ctx.tool_call_approved and not (around.is_wrapped or around.has_tool_hooks):
        # Only we can have asked, so the code has run before.
        raise UsageError(_UNKNOWN_PAUSE)
    else:
        # If it was approved, then that was `run_code` itself, by a toolset or a hook around ours.
        outcome = await code_tool.arun(call)
    if isinstance(outcome, Waiting):
        raise _request(call, ctx, outcome)
    return outcome


async def _resume(
    code_tool: CodeTool, call: Call, ctx: RunContext[Any], served: Serving, waiting: Waiting
) -> Answer | Waiting:
    decisions = check_decisions(waiting.pending, _given(ctx).get("decisions", True))
    served.approved = frozenset(name for name, decision in decisions.items() if decision is True)
    return await code_tool.aresume(call, decisions)


def _request(call: Call, ctx: RunContext[Any], waiting: Waiting) -> ApprovalRequired:
    name = _name(call, waiting)
    if (response := _last_response(ctx)) is not None:
        response.metadata = {**(response.metadata or {}), _KEY: {**_marks(response), ctx.tool_call_id: name}}
    calls = [
        {
            "id": pending.id,
            "name": pending.name,
            "arguments": as_plain(pending.arguments),
            "metadata": waiting.memo["asked"].get(pending.id),
        }
        for pending in waiting.pending
    ]
    return ApprovalRequired({"calls": calls, _KEY: name})


async def give_up_denied_runs(code_tool: CodeTool, ctx: RunContext[Any], call_here: Callable[[], Call]) -> None:
    """pydantic-ai tells no tool of a denial. The model must learn what the code had done, or it would do that again."""
    if not (marks := _marks(_last_response(ctx))):
        return
    for part in ctx.messages[-1].parts:
        if isinstance(part, ToolReturnPart) and part.outcome == "denied" and part.tool_call_id in marks:
            call = replace(call_here(), id=marks[part.tool_call_id].partition(":")[0])
            if answer := await off_loop(code_tool.give_up, call):
                part.content = f"{part.content}\n{answer.text}"


def _name(call: Call, waiting: Waiting) -> str:
    return f"{call.id}:{fingerprint(waiting.earlier_pauses, [pending.id for pending in waiting.pending])}"


def _shown(ctx: RunContext[Any]) -> str | None:
    name: str | None = _given(ctx).get(_KEY) or _marks(_last_response(ctx)).get(ctx.tool_call_id)
    return name


def _given(ctx: RunContext[Any]) -> Mapping[str, Any]:
    return ctx.tool_call_metadata if isinstance(ctx.tool_call_metadata, Mapping) else {}


def _last_response(ctx: RunContext[Any]) -> ModelResponse | None:
    return next((message for message in reversed(ctx.messages) if isinstance(message, ModelResponse)), None)


def _marks(response: ModelResponse | None) -> Mapping[str | None, str]:
    marks: Mapping[str | None, str] = (response.metadata or {}).get(_KEY, {}) if response else {}
    return marks


def _takes_deferral(ctx: RunContext[Any]) -> bool:
    """A run may have other output types than its agent, and only this way leads to them."""
    submitter: Any = ctx._output_submitter  # noqa: SLF001
    try:
        return bool(submitter.ctx.deps.output_schema.allows_deferred_tools)
    except AttributeError:
        return False
