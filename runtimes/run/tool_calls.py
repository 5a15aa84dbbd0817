"""Carries out the calls that a model asks for, through the same gate as calls from code."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping

from wasm_sandbox import ToolCall, ToolError
from wasm_sandbox._support import compact, shorten

from ..contract import EventType, ToolOutput
from ..messages import TOOL_ERROR_PREFIX, Message, ModelToolCall
from ..paused import Waiting
from ..reading.escapes import UnclearEscape, as_meant
from .progress import Cancelled, Progress

MAX_AT_ONCE = 8
MAX_OUTPUT_CHARACTERS = 50_000
_STOPPED = "The run was stopped before this call answered. It may or may not have taken effect"


def failure(call: ModelToolCall, error: str) -> tuple[str, bool]:
    """The output of a call that failed: its text, and that it is an error."""
    return TOOL_ERROR_PREFIX + compact({"tool": call.name, "error": error}), True


async def run_tool_calls(run: Progress, step: Waiting, decisions: Mapping[str, bool | str]) -> bool:
    """Makes the calls of the step that have no output yet. Returns False if some wait for approval."""
    pending = {call.id: call for call in step.pending}
    # By the model's id for a call, what the toolbox made of it before a pause.
    earlier = {model_id: pending[held_id] for model_id, held_id in step.held.items()}
    places = asyncio.Semaphore(1 if run.context.model_settings.parallel_tool_calls is False else MAX_AT_ONCE)
    held: dict[str, ToolCall] = {}

    async def carry_out(call: ModelToolCall) -> None:
        try:
            async with places:
                run.stop_if_cancelled()
                was_held = earlier.get(call.id)
                decision = decisions[was_held.id] if was_held else False
                with run.spans.asked_for_as(call.id):
                    answer = await run.context.toolbox.acall_or_hold(
                        call.name, as_meant(call.arguments), held=was_held, decision=decision
                    )
        except ToolError as error:
            step.outputs[call.id] = failure(call, str(error))
        except UnclearEscape as error:
            step.outputs[call.id] = failure(call, f"The call was not made: {error}")
        except Cancelled:
            return
        else:
            if isinstance(answer, ToolCall):
                held[call.id] = answer
            else:
                text = answer if isinstance(answer, str) else compact(answer)
                step.outputs[call.id] = shorten(text, MAX_OUTPUT_CHARACTERS), False

    for call in () if earlier else step.calls:
        run.emit(EventType.TOOL_CALL, call)
    pauses = False
    try:
        async with asyncio.TaskGroup() as group:
            for call in step.calls:
                if call.id not in step.outputs:
                    group.create_task(carry_out(call))
        run.stop_if_cancelled()
        pauses = bool(held)
    finally:
        # Servers refuse a conversation in which a call has no output.
        for call in () if pauses else step.calls:
            text, is_error = step.outputs.get(call.id) or failure(call, _STOPPED)
            run.messages.append(Message("tool", text, tool_call_id=call.id))
            run.last_output = text
            run.emit(EventType.TOOL_RESULT, ToolOutput(call=call, text=text, is_error=is_error))
    step.pending = [held[call.id] for call in step.calls if call.id in held]
    step.held = {call_id: call.id for call_id, call in held.items()}
    return not pauses
