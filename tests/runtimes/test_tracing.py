import asyncio
import io
import re

import pytest
from agent_scripts import code, codeact, final, weather
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from runtimes import Agent, CodeActRuntime, ModelError, ModelResponse, ModelToolCall, ScriptedModel, TokenUsage, Tracing


def traced(**options):
    exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    return Tracing(tracer_provider=provider, **options), exporter.get_finished_spans


def tree(spans, parent=None):
    children = [span for span in spans if (span.parent and span.parent.span_id) == parent]
    return [
        (span.attributes["wasm_sandbox.span.kind"], span.name, *tree(spans, span.context.span_id))
        for span in sorted(children, key=lambda span: span.start_time)
    ]


def test_the_span_tree_of_codeact():
    tracing, spans = traced()
    replies = [code("weather('Oslo'); weather('Rome')"), ModelResponse(final("ok"), usage=TokenUsage(7, 3))]
    codeact(replies, react=True, tracing=tracing)[0].run("q")
    model, tool = ("MODEL", "chat"), ("TOOL", "execute_tool weather")
    steps = ("STEP", "step", model, ("TOOL", "execute_tool code", tool, tool)), ("STEP", "step", model)
    assert tree(spans()) == [("RUN", "invoke_agent codeact", *steps)]
    assert [span.attributes["gen_ai.usage.input_tokens"] for span in spans() if span.name == "chat"] == [0, 7]
    assert [span.attributes["gen_ai.tool.type"] for span in spans() if span.name.endswith(" code")] == ["code"]


def test_a_run_that_fails_or_times_out_closes_its_spans():
    async def hang():
        await asyncio.Event().wait()

    tracing, spans = traced()
    Agent(ScriptedModel([ModelToolCall("hang")]), tools=[hang], timeout=0.2, tracing=tracing).run("q")
    with pytest.raises(ModelError):
        Agent(ScriptedModel([]), tracing=tracing).run("q")
    assert tree(spans()) == [
        ("RUN", "invoke_agent react", ("STEP", "step", ("MODEL", "chat"), ("TOOL", "execute_tool hang"))),
        ("RUN", "invoke_agent react", ("STEP", "step", ("MODEL", "chat"))),
    ]
    assert [span.attributes["error.type"] for span in spans() if not span.parent] == ["timeout", "ModelError"]


@pytest.mark.parametrize(
    ("options", "capture", "opt_in", "is_recorded"),
    [
        ({"record_content": True}, "false", "gen_ai_latest_experimental", True),
        ({"record_content": False}, "true", "", False),
        ({}, "", "http", True),
        ({}, "", "http, gen_ai_latest_experimental", False),
        *[({}, value, "gen_ai_latest_experimental", True) for value in ("True\r", "SPAN_ONLY", "span_and_event")],
        *[({}, value, "", False) for value in ("FALSE", "NO_CONTENT", "EVENT_ONLY", "flase")],
    ],
)
def test_content_follows_the_option_and_then_the_standard_variables(monkeypatch, options, capture, opt_in, is_recorded):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", capture)
    monkeypatch.setenv("OTEL_SEMCONV_STABILITY_OPT_IN", opt_in)
    tracing, spans = traced(**options)
    replies = [code("weather('SECRET'); callTool('SECRET')"), ModelError("SECRET")]
    with pytest.raises(ModelError):
        codeact(replies, tracing=tracing, system_prompt="SECRET")[0].run("SECRET")
    assert any("SECRET" in span.to_json() for span in spans()) == is_recorded


def test_a_tools_span_has_the_models_id_for_the_call_and_the_gates():
    tracing, spans = traced()
    inner = codeact([code("weather('Rome')")], tracing=tracing)[0]

    def delegate() -> str:
        return inner.run("q").output

    calls = [
        ModelToolCall("weather", '{"city": "Oslo"}', "a"),
        ModelToolCall("delegate", id="b"),
        ModelToolCall("none", id="c"),
    ]
    model = ScriptedModel([ModelResponse(tool_calls=calls), "done"])
    result = Agent(model, tools=[weather, delegate], tracing=tracing).run("q")
    ids = {
        span.attributes["wasm_sandbox.call.id"]: span.attributes["gen_ai.tool.call.id"]
        for span in spans()
        if span.attributes.get("gen_ai.tool.type") == "function"
    }
    assert [ids.pop(record.call.id) for record in result.tool_calls] == ["a", "b", "c"]
    [(from_the_gate, in_the_span)] = ids.items()
    assert in_the_span == from_the_gate


def test_50_concurrent_runs_keep_their_conversations_and_traces_apart():
    class Echo:
        async def complete(self, prompt, on_delta):
            await asyncio.sleep(0)
            asked = [item.content for item in prompt.messages if item.role == "user"]
            return ModelResponse(code(f"weather({asked[-1]!r}); {' '.join(asked)!r}"))

    tracing, spans = traced()
    agent = Agent(Echo(), tools=[weather], runtime=CodeActRuntime(), tracing=tracing)

    async def talk(user):
        await agent.arun(user, user=user, conversation="c")
        return (await agent.arun(user, user=user, conversation="c")).output

    async def everyone():
        return await asyncio.gather(*(talk(f"user{n}") for n in range(50)))

    assert asyncio.run(everyone()) == [f"user{n} user{n}" for n in range(50)]
    traces = {}
    for span in spans():
        traces.setdefault(span.context.trace_id, []).append(str(dict(span.attributes)))
    assert [(len(texts), len(set(re.findall(r"user\d+", str(texts))))) for texts in traces.values()] == [(5, 1)] * 100


def test_the_console_view():
    file = io.StringIO()
    codeact([code("weather('Oslo')")], tracing=Tracing.console(file))[0].run("q")
    assert re.sub(r" +[\d.]+ s", "", file.getvalue()).splitlines() == [
        "RUN codeact",
        "  STEP 1",
        "    MODEL",
        "    TOOL code",
        "      TOOL weather",
        "model, sandbox, tools",
    ]
