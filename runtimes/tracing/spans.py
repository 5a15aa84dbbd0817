"""OpenTelemetry spans, with the GenAI attribute names: RUN > STEP > MODEL and TOOL."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any

from opentelemetry import context as ambient
from opentelemetry import trace
from opentelemetry.trace import Span, SpanKind, StatusCode, TracerProvider

from wasm_sandbox import ToolCall, ToolRecord
from wasm_sandbox._support import as_plain, shorten

from ..messages import AgentPrompt, Message, ModelResponse

KIND = "wasm_sandbox.span.kind"
_MAX_CONTENT = 32_000
_model_call_id: ContextVar[str | None] = ContextVar("model_call_id", default=None)


class Spans:
    """Makes the spans of one run. Without `record_content`, they hold no text from a user, a model or a tool."""

    def __init__(self, tracer_provider: TracerProvider | None, *, record_content: bool) -> None:
        self._tracer = trace.get_tracer("wasm_sandbox", tracer_provider=tracer_provider)
        self._record_content = record_content

    @contextmanager
    def _span(self, span_kind: str, name: str, attributes: dict[str, Any], **options: Any) -> Iterator[Span]:
        span = self._start(span_kind, name, attributes, **options)
        # The API's own record of an exception would hold its message.
        with trace.use_span(span, end_on_exit=True, record_exception=False, set_status_on_exception=False):
            try:
                yield span
            except BaseException as error:
                self.fail(span, type(error).__name__, str(error))
                raise

    def _start(self, span_kind: str, name: str, attributes: dict[str, Any], **options: Any) -> Span:
        known = {key: value for key, value in attributes.items() if value is not None}
        return self._tracer.start_span(name, attributes={KIND: span_kind, **known}, **options)

    def fail(self, span: Span, kind: str, message: str | None) -> None:
        span.set_attribute("error.type", kind)
        span.set_status(StatusCode.ERROR, shorten(message or "", 2000) if self._record_content else None)

    def content(self, span: Span, key: str, make: Callable[[], object]) -> None:
        """Sets an attribute that holds content. `make` is called only if it will be recorded."""
        if self._record_content and span.is_recording():
            value = make()
            span.set_attribute(
                key, shorten(value, _MAX_CONTENT) if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            )

    def run(self, runtime: str, user: str | None, conversation: str | None) -> AbstractContextManager[Span]:
        """Each run is a trace of its own, linked to the span that started it."""
        outer = trace.get_current_span().get_span_context()
        attributes = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": runtime,
            "gen_ai.conversation.id": conversation,
            "user.id": user,
        }
        links = [trace.Link(outer)] if outer.is_valid else []
        return self._span("RUN", f"invoke_agent {runtime}", attributes, context=ambient.Context(), links=links)

    def step(self, number: int) -> AbstractContextManager[Span]:
        return self._span("STEP", "step", {"wasm_sandbox.step": number})

    @contextmanager
    def model(self, client: object, prompt: AgentPrompt) -> Iterator[Callable[[ModelResponse], None]]:
        """The span of one request to the model. Give the response to the function that it yields."""
        name, provider = (
            value if isinstance(value := getattr(client, key, None), str) else None for key in ("model", "provider")
        )
        attributes = {"gen_ai.operation.name": "chat", "gen_ai.request.model": name, "gen_ai.provider.name": provider}
        attributes |= {
            f"gen_ai.request.{key}": getattr(prompt.settings, key) for key in ("temperature", "top_p", "max_tokens")
        }

        def answered(response: ModelResponse) -> None:
            reason = {"length": "length", "refused": "content_filter"}.get(response.finish_reason) or (
                "tool_call" if response.tool_calls else "stop"
            )
            span.set_attribute("gen_ai.usage.input_tokens", response.usage.input_tokens)
            span.set_attribute("gen_ai.usage.output_tokens", response.usage.output_tokens)
            span.set_attribute("gen_ai.response.finish_reasons", [reason])
            reply = Message("assistant", response.text, tool_calls=response.tool_calls)
            self.content(span, "gen_ai.output.messages", lambda: [_as_parts(reply) | {"finish_reason": reason}])

        with self._span("MODEL", f"chat {name}" if name else "chat", attributes, kind=SpanKind.CLIENT) as span:
            self.content(span, "gen_ai.system_instructions", lambda: [{"type": "text", "content": prompt.system}])
            self.content(span, "gen_ai.input.messages", lambda: [_as_parts(message) for message in prompt.messages])
            yield answered

    def code(self, call_id: str) -> AbstractContextManager[Span]:
        return self._span("TOOL", "execute_tool code", _tool_attributes("code", "code", call_id))

    @contextmanager
    def asked_for_as(self, model_call_id: str) -> Iterator[None]:
        """The span of the call that is made in this block gets the id that the model gave it."""
        token = _model_call_id.set(model_call_id)
        try:
            yield
        finally:
            _model_call_id.reset(token)

    def tool(self, call: ToolCall, known: bool) -> Callable[[ToolRecord, bytes], None]:
        """Called in the context that the tool will run in. Returns what ends the span."""
        # A name that no tool has is the model's own text.
        name = call.name if known or self._record_content else "unknown"
        attributes = _tool_attributes(name, "function", _model_call_id.get() or call.id)
        span = self._start("TOOL", f"execute_tool {name}", attributes | {"wasm_sandbox.call.id": call.id})
        # The tool may run an agent of its own.
        _model_call_id.set(None)
        self.content(
            span, "gen_ai.tool.call.arguments", lambda: json.dumps(as_plain(call.arguments), ensure_ascii=False)
        )
        ambient.attach(trace.set_span_in_context(span))

        def end(record: ToolRecord, answer: bytes) -> None:
            if record.outcome == "ok":
                self.content(span, "gen_ai.tool.call.result", answer.decode)
            else:
                self.fail(span, record.outcome, record.error)
            span.end()

        return end


def _tool_attributes(name: str, kind: str, call_id: str) -> dict[str, Any]:
    return {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": name,
        "gen_ai.tool.type": kind,
        "gen_ai.tool.call.id": call_id,
    }


def _as_parts(message: Message) -> dict[str, Any]:
    text = shorten(message.content, _MAX_CONTENT)
    if message.role == "tool":
        return {"role": "tool", "parts": [{"type": "tool_call_response", "id": message.tool_call_id, "response": text}]}
    calls = [
        {"type": "tool_call", "id": call.id, "name": call.name, "arguments": call.arguments}
        for call in message.tool_calls
    ]
    return {"role": message.role, "parts": [{"type": "text", "content": text}] * bool(text) + calls}
