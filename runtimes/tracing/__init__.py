"""OpenTelemetry spans for an agent's runs."""

from .settings import Tracing

__all__ = ["Tracing"]
