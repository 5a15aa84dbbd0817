"""Why a model stopped. Compatible servers borrow each other's words, so both clients share one list."""

from __future__ import annotations

from ..messages import FinishReason, TokenUsage

_FINISHED = {"stop", "end_turn", "stop_sequence", "eos", "eos_token", "end", "complete", "completed", "normal"}
_CALLED = {"tool_calls", "tool_call", "tool_use", "function_call"}
_CUT_OFF = {"length", "max_tokens", "max_output_tokens", "model_length", "model_context_window_exceeded", "pause_turn"}
_REFUSED = {
    "blocklist",
    "content_filter",
    "content_filtered",
    "guardrail_intervened",
    "prohibited_content",
    "recitation",
    "refusal",
    "safety",
    "sensitive",
    "spii",
}
# The same request may well succeed next time.
_MISHAPS = {
    "abort",
    "error",
    "function_call_filter",
    "insufficient_system_resource",
    "malformed_function_call",
    "malformed_model_output",
    "malformed_tool_use",
    "network_error",
    "schema_enforcement_failed",
    "server_timeout",
    "timeout",
}


class UnfinishedReply(Exception):
    """Nothing of the reply can be used, but it was paid for."""

    def __init__(self, message: str, usage: TokenUsage, *, retry: bool) -> None:
        super().__init__(message)
        self.usage, self.retry = usage, retry


def finish_reason(stop_reason: str | None, usage: TokenUsage) -> FinishReason:
    """Raises UnfinishedReply unless the reason is known to mean one of the three."""
    if not stop_reason:
        raise UnfinishedReply("the reply was cut short: it has no stop reason", usage, retry=True)
    word = _word(stop_reason)
    if word in _FINISHED or word in _CALLED:
        return "stop"
    if word in _CUT_OFF:
        return "length"
    if word in _REFUSED:
        return "refused"
    raise UnfinishedReply(
        f"the reply did not finish: its stop reason is {stop_reason!r}", usage, retry=word in _MISHAPS
    )


def is_success(stop_reason: str) -> bool:
    return _word(stop_reason) in _FINISHED | _CALLED


def is_known_failure(stop_reason: str) -> bool:
    return _word(stop_reason) in _CUT_OFF | _REFUSED | _MISHAPS


def _word(stop_reason: str) -> str:
    """Gemini adds a detail, as in `content_filter: SAFETY`."""
    return stop_reason.partition(":")[0].strip().lower()
