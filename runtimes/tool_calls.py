"""Carries out the calls that a model asks for, through the same gate as calls from code."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Sequence

from python_wasm.runner.protocol import shorten
from wasm_sandbox import ToolError

from .contract import EventType, ToolOutput
from .messages import Message, ModelToolCall
from .progress import Progress

MAX_AT_ONCE = 8
MAX_OUTPUT_CHARACTERS = 50_000
ERROR_PREFIX = "TOOL_ERROR: "
_STOPPED = "The run was stopped before this call answered. It may or may not have taken effect"


def compact(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _failure(call: ModelToolCall, error: str) -> ToolOutput:
    return ToolOutput(call=call, text=ERROR_PREFIX + compact({"tool": call.name, "error": error}), is_error=True)


async def run_tool_calls(run: Progress, calls: Sequence[ModelToolCall]) -> None:
    outputs: dict[str, ToolOutput] = {}
    places = asyncio.Semaphore(1 if run.context.model_settings.parallel_tool_calls is False else MAX_AT_ONCE)

    async def carry_out(call: ModelToolCall) -> None:
        try:
            async with places:
                answer = await run.context.toolbox.acall(call.name, call.arguments)
            text = answer if isinstance(answer, str) else compact(answer)
            outputs[call.id] = ToolOutput(call=call, text=shorten(text, MAX_OUTPUT_CHARACTERS), is_error=False)
        except ToolError as error:
            outputs[call.id] = _failure(call, str(error))

    for call in calls:
        run.emit(EventType.TOOL_CALL, call)
    try:
        async with asyncio.TaskGroup() as group:
            for call in calls:
                group.create_task(carry_out(call))
    finally:
        # Servers refuse a conversation in which a call has no output.
        for call in calls:
            output = outputs.get(call.id) or _failure(call, _STOPPED)
            run.messages.append(Message("tool", output.text, tool_call_id=call.id))
            run.last_output = output.text
            run.emit(EventType.TOOL_RESULT, output)
