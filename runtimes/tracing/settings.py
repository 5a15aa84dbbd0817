"""What a user chooses about an agent's spans."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TextIO

from opentelemetry.trace import TracerProvider

from wasm_sandbox import UsageError


@dataclass(frozen=True, kw_only=True)
class Tracing:
    """Where spans go (by default the global provider), and whether they hold prompts, code, outputs and errors."""

    tracer_provider: TracerProvider | None = None
    record_content: bool = True

    @classmethod
    def console(cls, file: TextIO | None = None) -> Tracing:
        """Prints each run as a tree of times when it ends, on stderr by default."""
        try:
            from .console import console_provider
        except ModuleNotFoundError as error:
            raise UsageError("The console view needs the OpenTelemetry SDK: pip install opentelemetry-sdk") from error
        return cls(tracer_provider=console_provider(file), record_content=False)
