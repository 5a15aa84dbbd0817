"""What a user chooses about an agent's spans."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from typing import TextIO

from opentelemetry.trace import TracerProvider

from wasm_sandbox import UsageError


def _is_content_wanted() -> bool:
    """What OpenTelemetry's variables say. A value that is not known records nothing."""
    if wanted := os.environ.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "").strip().lower():
        return wanted in ("true", "span_only", "span_and_event")
    # The conventions make content opt-in. Programs rely on having it, so they choose when to follow the conventions.
    opted_into = os.environ.get("OTEL_SEMCONV_STABILITY_OPT_IN", "").lower().split(",")
    return "gen_ai_latest_experimental" not in map(str.strip, opted_into)


@dataclass(frozen=True, kw_only=True)
class Tracing:
    """Where spans go (by default the global provider), and whether they hold prompts, code, outputs and errors."""

    tracer_provider: TracerProvider | None = None
    record_content: bool = field(default_factory=_is_content_wanted)

    @classmethod
    def console(cls, file: TextIO | None = None) -> Tracing:
        """Prints each run as a tree of times when it ends, on stderr by default."""
        try:
            from .console import console_provider
        except ModuleNotFoundError as error:
            raise UsageError("The console view needs the OpenTelemetry SDK: pip install opentelemetry-sdk") from error
        return cls(tracer_provider=console_provider(file), record_content=False)
