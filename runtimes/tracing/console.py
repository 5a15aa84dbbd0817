"""Prints each finished run as a tree, with its model, sandbox and tool time."""

from __future__ import annotations

import sys
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TextIO

from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider

from .spans import KIND


def console_provider(file: TextIO | None) -> TracerProvider:
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(_Printer(file))
    return provider


class _Printer(SpanProcessor):
    def __init__(self, file: TextIO | None) -> None:
        self._file = file
        self._lock = threading.Lock()
        self._traces: dict[int, list[ReadableSpan]] = {}

    def on_start(self, span: ReadableSpan, parent_context: object = None) -> None:
        if span.parent is None and span.context:
            self._traces[span.context.trace_id] = []

    def on_end(self, span: ReadableSpan) -> None:
        with self._lock:
            if span.context and (spans := self._traces.get(span.context.trace_id)) is not None:
                spans.append(span)
                if span.parent is None:
                    del self._traces[span.context.trace_id]
                    print("\n".join(_report(span, spans)), file=self._file or sys.stderr, flush=True)


def _attribute(span: ReadableSpan, key: str) -> object:
    return (span.attributes or {}).get(key)


def _covered(spans: Iterable[ReadableSpan]) -> float:
    """Seconds in which at least one of them was open."""
    total = reached = 0
    for start, end in sorted((span.start_time or 0, span.end_time or 0) for span in spans):
        total += max(0, end - max(start, reached))
        reached = max(reached, end)
    return total / 1e9


def _report(root: ReadableSpan, spans: list[ReadableSpan]) -> Iterator[str]:
    children = defaultdict(list)
    for span in sorted(spans, key=lambda span: span.start_time or 0):
        children[span.parent.span_id if span.parent else None].append(span)

    def lines(span: ReadableSpan, depth: int) -> Iterator[str]:
        name = _attribute(span, "wasm_sandbox.step") or span.name.partition(" ")[2]
        label = f"{'  ' * depth}{_attribute(span, KIND)} {name}"
        failure = f"  {kind}" if (kind := _attribute(span, "error.type")) else ""
        yield f"{label if label.isprintable() else ascii(label):40} {_covered([span]):8.3f} s{failure}"
        for child in children[span.context.span_id if span.context else 0]:
            yield from lines(child, depth + 1)

    yield from lines(root, 0)
    tools = [span for span in spans if _attribute(span, "gen_ai.tool.type") == "function"]
    model = _covered(span for span in spans if _attribute(span, KIND) == "MODEL")
    sandbox = _covered(span for span in spans if _attribute(span, KIND) == "TOOL") - _covered(tools)
    yield f"model {model:.3f} s, sandbox {sandbox:.3f} s, tools {_covered(tools):.3f} s"
