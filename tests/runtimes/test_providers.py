"""PydanticAIModel, with each provider's own SDK against a local server."""

import asyncio
import json
import multiprocessing
import socket
import sys
import threading
import traceback
import warnings
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from provider_servers import (
    KEY,
    MARKS,
    NAMES,
    QUESTION,
    Reply,
    answer,
    ask,
    client,
    dummy_keys,  # noqa: F401
    provider_server,
    spec,
)
from support import python

from runtimes import (
    Agent,
    AgentPrompt,
    AnthropicMessages,
    EventType,
    Message,
    ModelError,
    ModelSettings,
    ModelToolCall,
    PydanticAIModel,
    TokenUsage,
)
from runtimes.cli import main
from runtimes.models.providers import connections
from wasm_sandbox import Tool, UsageError

pytestmark = MARKS
every_provider = pytest.mark.parametrize("provider", NAMES)
streamed_or_not = pytest.mark.parametrize("stream", [False, True])
ADD = ("add", {"a": 2, "b": 3})


def add(a: int, b: int):
    return a + b


def run(agent, stream):
    return list(agent.stream("q"))[-1].payload if stream else agent.run("q")


def failing(status, message="no"):
    body = json.dumps({"error": {"code": status, "message": message}, "message": message})
    return lambda request: request.reply(status, body, content_type="application/json", retry_after_ms="1")


@every_provider
@streamed_or_not
def test_text_calls_and_usage(provider, stream):
    pieces = []
    with provider_server(Reply(calls=(ADD, ("add", {"a": "é"})))) as server:
        reply = ask(client(provider, server), tools=[spec("add")], stream=stream, on_delta=pieces.append)
    assert (reply.text, reply.finish_reason, reply.usage) == ("It is 5.", "stop", TokenUsage(100, 30))
    assert pieces == (["It is", " ", "5."] if stream else [])
    assert [(call.name, json.loads(call.arguments)) for call in reply.tool_calls] == [ADD, ("add", {"a": "é"})]


@streamed_or_not
@pytest.mark.parametrize(
    "text", ["print('<think>kept</think>')", "<think>a draft that never ends\n```python\npay()\n```"]
)
def test_tags_in_the_text_reach_the_runtime(stream, text):
    pieces = []
    with provider_server(Reply(pieces=tuple(text))) as server:
        assert ask(client("chat", server), stream=stream, on_delta=pieces.append).text == text
    assert "".join(pieces) == (text if stream else "")


def test_broken_arguments_reach_the_gate_and_do_not_go_back():
    with provider_server(Reply(calls=(("add", '{"a": 2,'),)), Reply()) as server:
        assert Agent(client("openai", server), tools=[add]).run("q").status == "ok"
    call, output = server.bodies[1]["input"][-2:]
    assert call["arguments"] == "{}"
    assert "JSON" in output["output"]


@pytest.mark.parametrize(
    ("provider", "reason", "outcome"),
    [
        ("openai", "max_output_tokens", "max_tokens"),
        ("openai", "content_filter", "error"),
        ("openai", "max_messages", ModelError),
        ("openai", "failed", ModelError),
        ("chat", "length", "max_tokens"),
        ("chat", "model_length", ModelError),
        ("chat", "insufficient_system_resource", ModelError),
        ("chat", "server_timeout", ModelError),
        ("anthropic", "max_tokens", "max_tokens"),
        ("anthropic", "refusal", "error"),
        ("anthropic", "pause_turn", ModelError),
        ("anthropic", "compaction", ModelError),
        ("anthropic", "schema_enforcement_failed", ModelError),
        ("google", "MAX_TOKENS", "max_tokens"),
        ("google", "SAFETY", "error"),
        ("google", "OTHER", ModelError),
        ("google", "MALFORMED_FUNCTION_CALL", ModelError),
        ("bedrock", "max_tokens", "max_tokens"),
        ("bedrock", "guardrail_intervened", "error"),
        ("bedrock", "malformed_tool_use", ModelError),
        ("bedrock", "a_new_reason", ModelError),
    ],
)
def test_only_a_good_stop_reason_is_success(provider, reason, outcome):
    made = []
    with provider_server(Reply(calls=(("pay", {}), ("pay", {})), reason=reason)) as server:
        agent = Agent(client(provider, server), tools=[Tool(lambda: made.append(1), name="pay")], max_steps=1)
        for stream in (False, True):
            if outcome is ModelError:
                with pytest.raises(ModelError, match=reason):
                    run(agent, stream)
            else:
                assert run(agent, stream).status == outcome
    assert made == []


@every_provider
def test_a_cut_stream_is_no_reply(provider):
    with provider_server(Reply(calls=(ADD,), is_cut=True)) as server, pytest.raises(ModelError):
        ask(client(provider, server), tools=[spec("add")], stream=True)


@streamed_or_not
def test_a_refusal_gives_its_words(stream):
    with provider_server(Reply(pieces=("I will ", "not."), reason="refusal")) as server:
        result = run(Agent(client("openai", server)), stream)
    assert (result.status, result.output) == ("error", "I will not.")


SETTINGS = {
    "openai": {"max_output_tokens": 99, "tool_choice": {"type": "function", "name": "add"}, "parallel_tool_calls": False, "mine": 1},
    "chat": {"temperature": 0, "top_p": 0.5, "tool_choice": {"type": "function", "function": {"name": "add"}}, "parallel_tool_calls": False, "mine": 1},
    "anthropic": {"max_tokens": 99, "tool_choice": {"type": "tool", "name": "add", "disable_parallel_tool_use": True}, "mine": 1},
    "google": {"generationConfig": {"temperature": 0, "topP": 0.5, "maxOutputTokens": 99, "responseModalities": ["TEXT"]}, "toolConfig": {"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": ["add"]}}},
    "bedrock": {"inferenceConfig": {"maxTokens": 99, "temperature": 0, "topP": 0.5}, "additionalModelRequestFields": {"mine": 1}},
}  # fmt: skip
# Newer models take no forced tool, or no temperature.
OLDER = {"anthropic": "anthropic:claude-haiku-4-5", "bedrock": "bedrock:us.amazon.nova-pro-v1:0"}


@every_provider
def test_settings(provider):
    settings = ModelSettings(
        max_tokens=99,
        tool_choice="add",
        parallel_tool_calls=None if provider in ("google", "bedrock") else False,
        extra={} if provider == "google" else {"mine": 1},
        **{} if provider in ("openai", "anthropic") else {"temperature": 0, "top_p": 0.5},
    )
    with provider_server(Reply()) as server:
        model = PydanticAIModel((NAMES | OLDER)[provider], base_url=server.url)
        ask(model, tools=[spec("add"), spec("other")], settings=settings)
    assert {key: server.bodies[0].get(key) for key in SETTINGS[provider]} == SETTINGS[provider]


@pytest.mark.parametrize("choice", ["auto", "none", "required"])
def test_tool_choice_is_sent_only_with_tools(choice):
    with provider_server(Reply()) as server:
        for tools in ([spec("add")], []):
            ask(client("openai", server), tools=tools, settings=ModelSettings(tool_choice=choice))
    assert [body.get("tool_choice") for body in server.bodies] == [choice, None]


def test_extra_is_refused_where_it_would_be_lost():
    with provider_server(Reply()) as server, pytest.raises(UsageError, match="extra"):
        ask(client("google", server), settings=ModelSettings(extra={"mine": 1}))


def test_a_name_that_providers_refuse_is_changed_and_changed_back():
    def call_it(request):
        answer(request, Reply(calls=((json.loads(request.body)["tools"][0]["name"], ADD[1]),)))

    with provider_server(call_it, Reply()) as server:
        result = Agent(client("openai", server), tools=[Tool(add, name="größe")]).run("q")
    assert server.bodies[0]["tools"][0]["name"].isascii()
    assert [record.call.name for record in result.tool_calls] == ["größe"]
    assert server.bodies[1]["input"][-1]["output"] == "5"


@every_provider
def test_roles_and_failed_tools(provider):
    messages = [
        QUESTION,
        Message("assistant", "", tool_calls=[ModelToolCall("add", "{}", "1")]),
        Message("tool", "TOOL_ERROR: no", tool_call_id="1"),
        Message("assistant", "code"),
        Message("system", "CODE_RESULT: \ud800"),
    ]
    with provider_server(Reply()) as server:
        ask(client(provider, server), *messages, system="the rules", tools=[spec("add")])
    body = server.bodies[0]
    turns = body.get("input") or body.get("messages") or body["contents"]
    system = body.get("instructions") or body.get("system") or body.get("systemInstruction") or turns[0]
    assert "the rules" in str(system)
    assert (turns[-1]["role"], "CODE_RESULT: ?" in str(turns[-1])) == ("user", True)
    mark = {"anthropic": "'is_error': True", "bedrock": "'status': 'error'", "google": "{'error':"}.get(
        provider, '{"error":'
    )
    assert mark in str(turns[-3])


@every_provider
@streamed_or_not
def test_an_error_has_its_status_and_no_key(provider, stream):
    with provider_server(failing(401, f"{KEY} is wrong")) as server, pytest.raises(ModelError) as caught:
        ask(client(provider, server), stream=stream)
    assert (caught.value.status_code, "[key] is wrong" in str(caught.value)) == (401, True)
    assert KEY not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("provider", ["openai", "anthropic", "google", "bedrock"])
def test_a_model_object_keeps_its_key_out_of_errors(provider):
    from pydantic_ai.models import infer_model
    from pydantic_ai.models.wrapper import WrapperModel
    from pydantic_ai.providers import infer_provider_class

    key = "dummy-key-given-in-code"
    aws = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy", "aws_session_token": key}
    keys = aws if provider == "bedrock" else {"api_key": key}
    with provider_server(failing(401, f"{key} is wrong")) as server:
        model = infer_model(NAMES[provider], lambda name: infer_provider_class(name)(base_url=server.url, **keys))
        wrapped = PydanticAIModel(WrapperModel(model))
        with pytest.raises(ModelError, match=r"\[key\] is wrong"):
            ask(wrapped)
    assert key in str(server.requests[0].headers)
    assert f"{wrapped.provider}:{wrapped.model}" == NAMES[provider]


def test_a_busy_server_is_asked_again():
    with provider_server(failing(503), Reply()) as server:
        assert ask(client("google", server)).text == "It is 5."


@every_provider
def test_a_page_that_is_no_reply(provider):
    with provider_server(lambda request: request.reply(200, "<html>")) as server, pytest.raises(ModelError):
        ask(client(provider, server))


def test_a_dead_server():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        server = SimpleNamespace(url=f"http://127.0.0.1:{unused.getsockname()[1]}")
        with pytest.raises(ModelError, match="connect") as caught:
            ask(client("bedrock", server))
    assert caught.value.status_code is None


def test_a_cancel_and_the_time_limit_end_the_request():
    asked, hung_up = threading.Event(), threading.Event()

    def stall(request):
        asked.set()
        request.rfile.read(1)
        hung_up.set()

    async def cancel(model):
        task = asyncio.create_task(model.complete(AgentPrompt(messages=[QUESTION]), print))
        await asyncio.to_thread(asked.wait, 30)
        task.cancel()
        await task

    with provider_server(stall) as server:
        with pytest.raises(asyncio.CancelledError):
            asyncio.run(cancel(client("openai", server)))
        assert hung_up.wait(30)
        with pytest.raises(ModelError, match=r"no complete reply within 0\.1 s"):
            ask(client("openai", server, timeout=0.1))


def test_pieces_come_on_the_callers_thread_and_its_exception_passes():
    def on_delta(piece):
        raise KeyError(threading.current_thread().name)

    with provider_server(Reply()) as server, pytest.raises(KeyError, match=threading.current_thread().name):
        ask(client("openai", server), stream=True, on_delta=on_delta)


@every_provider
def test_one_client_serves_many_loops_and_threads(provider):
    with provider_server(Reply()) as server, ThreadPoolExecutor(3) as pool:
        agent = Agent(client(provider, server))
        ways = [
            lambda: agent.run("q").output,
            lambda: asyncio.run(agent.arun("q")).output,
            lambda: "".join(event.payload for event in agent.stream("q") if event.type is EventType.MODEL_DELTA),
        ]
        assert [ways[1](), *pool.map(lambda way: way(), ways), ways[1]()] == ["It is 5."] * 5


@every_provider
def test_a_connection_is_reused_but_not_by_a_forked_child(provider, monkeypatch):
    monkeypatch.setattr(connections, "IDLE_SECONDS", 60)
    with provider_server(Reply()) as server:
        model = client(provider, server)
        ask(model)
        child = multiprocessing.get_context("fork").Process(target=ask, args=(model,))
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # of forking with threads
            child.start()
        child.join()
        ask(model)
        # A request's handler lasts as long as its connection.
        first, childs, last = server.requests
        first.connection.shutdown(socket.SHUT_RDWR)
    assert (child.exitcode, first is last, first is childs) == (0, True, False)


@pytest.mark.parametrize("is_named", [True, False])
def test_an_idle_connection_closes(is_named):
    from pydantic_ai.models import infer_model

    hung_up = threading.Event()

    def answer_and_wait(request):
        answer(request, Reply())
        request.rfile.read(1)
        hung_up.set()

    with provider_server(answer_and_wait) as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPENAI_BASE_URL", server.url)
        ask(model := PydanticAIModel(NAMES["openai"] if is_named else infer_model(NAMES["openai"])))
        assert hung_up.wait(30)
        assert ask(model).text == "It is 5."


def test_a_cancel_does_not_cut_the_closing_short():
    from pydantic_ai.models.test import TestModel

    closing, cancelled, closed = threading.Event(), threading.Event(), threading.Event()

    class SlowToClose(TestModel):
        async def __aexit__(self, *_):
            closing.set()
            await asyncio.to_thread(cancelled.wait, 30)
            closed.set()

    async def cancel():
        task = asyncio.create_task(PydanticAIModel(SlowToClose()).complete(AgentPrompt(messages=[QUESTION]), print))
        await asyncio.to_thread(closing.wait, 30)
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(cancel())
    cancelled.set()
    assert closed.wait(30)


@pytest.mark.parametrize("provider", [*NAMES, "built-in anthropic"])
def test_latex_reaches_a_tool_as_it_was_meant(provider):
    """Some providers parse the model's JSON themselves, and send the control characters that it then holds."""
    shown, meant = [], r"\frac{1}{2} \beta"
    calls = tuple(("show", {"text": text}) for text in ("\frac{1}{2} \beta", meant))
    with provider_server(*[Reply(calls=calls), Reply()] * 2) as server:
        model = client(provider, server) if provider in NAMES else AnthropicMessages("m", base_url=server.url)
        for stream in (False, True):
            run(Agent(model, tools=[Tool(lambda text: shown.append(text), name="show")]), stream)
    assert shown == [meant] * 4


def test_pydantic_ais_test_double():
    from pydantic_ai.models.test import TestModel

    assert Agent(PydanticAIModel(TestModel(custom_output_text="hi"))).run("q").output == "hi"


@pytest.mark.parametrize(
    ("name", "cure"),
    [
        ("gpt-4o", "provider:model"),
        ("openai:", "provider:model"),
        (None, "provider:model"),
        ("gemini:flash", "no provider 'gemini'.*google"),
        ("OpenAI:m", "OPENAI_API_KEY"),
        ("anthropic:m", "ANTHROPIC_API_KEY"),
        ("google:m", "GOOGLE_API_KEY"),
        ("bedrock:m", "AWS_DEFAULT_REGION"),
        ("groq:m", r"pydantic-ai-slim\[groq\]"),
    ],
)
def test_what_is_missing_is_named(name, cure, monkeypatch):
    for variable in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GOOGLE_API_KEY", "AWS_DEFAULT_REGION"):
        monkeypatch.delenv(variable)
    monkeypatch.setitem(sys.modules, "groq", None)
    with pytest.raises(UsageError, match=cure):
        PydanticAIModel(name)


def test_missing_aws_credentials_are_named(monkeypatch):
    for variable in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
        monkeypatch.delenv(variable)
    with provider_server(Reply()) as server, pytest.raises(UsageError, match="AWS_ACCESS_KEY_ID"):
        ask(client("bedrock", server))


def test_pydantic_ai_is_needed_only_when_it_is_used():
    script = """
        import sys
        sys.modules["pydantic_ai"] = None
        import runtimes.cli
        runtimes.PydanticAIModel("openai:m")
    """
    last_line = python(script).stderr.splitlines()[-1]
    assert ("UsageError" in last_line, "pip install '.[providers]'" in last_line) == (True, True)


@pytest.mark.parametrize(
    ("arguments", "variable", "path", "sent"),
    [
        ("llama3:8b --base-url URL", None, "/chat/completions", "llama3:8b"),
        ("mistral:7b --base-url URL", None, "/chat/completions", "mistral:7b"),
        ("mistral:7b", "OPENAI_BASE_URL", "/chat/completions", "mistral:7b"),
        ("ft:gpt-4o:acme", "OPENAI_BASE_URL", "/chat/completions", "ft:gpt-4o:acme"),
        ("mistral:7b --api anthropic", "ANTHROPIC_BASE_URL", "/v1/messages", "mistral:7b"),
        ("openai:m --api openai --base-url URL", None, "/chat/completions", "openai:m"),
        ("openai:m --base-url URL", None, "/responses", "m"),
        ("OpenAI:m", "OPENAI_BASE_URL", "/responses", "m"),
        ("openai-chat:llama3:8b --base-url URL", None, "/chat/completions", "llama3:8b"),
        ("anthropic:m", "ANTHROPIC_BASE_URL", "/v1/messages", "m"),
        ("anthropic:m --api pydantic-ai --base-url URL", None, "/v1/messages", "m"),
    ],
)
def test_the_command_tells_a_provider_from_a_name_with_a_colon(arguments, variable, path, sent, monkeypatch, capfd):
    # If the rule broke, the built-in client would refuse to start, and not ask OpenAI.
    monkeypatch.delenv("OPENAI_API_KEY")
    with provider_server(Reply()) as server:
        if variable:
            monkeypatch.setenv(variable, server.url)
        assert main(["q", "--model", *arguments.replace("URL", server.url).split()]) == 0
    assert (server.requests[0].path.partition("?")[0], server.bodies[0]["model"]) == (path, sent)
    assert capfd.readouterr().out == "It is 5.\n"


@pytest.mark.parametrize(
    ("name", "message"), [("ft:gpt-4o:acme", "OPENAI_API_KEY"), ("llama3:8b", "no provider 'llama3'")]
)
def test_the_command_without_a_server_or_a_key(name, message, monkeypatch, capfd):
    monkeypatch.delenv("OPENAI_API_KEY")
    assert main(["q", "--model", name]) != 0
    assert message in capfd.readouterr().err
