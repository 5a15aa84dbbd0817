"""Stop reasons, usage, and what OpenAI's own hosts need."""

import pytest
from agent_scripts import weather
from model_servers import (
    Refusal,
    anthropic_server,
    chat,
    chat_call,
    claude,
    in_turn,
    openai_server,
    result_of,
    text,
    tool_use,
)

from runtimes import Agent, AnthropicMessages, ModelError, ModelSettings, OpenAIChat, TokenUsage
from runtimes.models import transport
from runtimes.models.openai import limit_name

both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@pytest.fixture(params=["openai", "anthropic"])
def ending(request, monkeypatch):
    """Runs an agent whose model first asks for two calls, and stops for the given reason."""
    monkeypatch.setattr(transport, "FIRST_BACKOFF_SECONDS", 0.001)

    def run(reason, stream, retries):
        if request.param == "openai":
            calls = chat(tool_calls=[chat_call(), chat_call("c2")], reason=reason)
            client, serving = OpenAIChat, openai_server(in_turn(calls, chat("done")))
        else:
            calls = claude(tool_use(), tool_use("c2"), reason=reason)
            client, serving = AnthropicMessages, anthropic_server(in_turn(calls, claude(text("done"))))
        with serving as server:
            model = client("m", base_url=server.url, api_key="", max_retries=retries)
            return result_of(Agent(model, tools=[weather]), stream)

    return run


@both_ways
@pytest.mark.parametrize(
    ("reasons", "status", "calls"),
    [
        ("stop STOP eos eos_token end end_turn stop_sequence tool_calls tool_use function_call COMPLETE", "ok", 2),
        ("length MAX_TOKENS model_length model_context_window_exceeded pause_turn", "ok", 0),
        ("content_filter content_filter:SAFETY refusal sensitive", "error", 0),
    ],
)
def test_only_a_good_stop_reason_makes_calls(ending, stream, reasons, status, calls):
    for reason in reasons.split():
        result = ending(reason, stream, 0)
        assert (result.status, len(result.tool_calls)) == (status, calls), reason


@both_ways
@pytest.mark.parametrize(
    "reason", ["insufficient_system_resource", "server_timeout", "schema_enforcement_failed", None]
)
def test_a_mishap_is_tried_again_or_named(ending, stream, reason):
    result = ending(reason, stream, 1)
    assert (result.output, result.tool_calls, result.usage) == ("done", (), TokenUsage(10, 4))
    with pytest.raises(ModelError, match=reason or "no stop reason"):
        ending(reason, stream, 0)


@both_ways
def test_an_unknown_stop_reason_is_named(ending, stream):
    with pytest.raises(ModelError, match="'bored'"):
        ending("bored", stream, 2)


def asked(server, stream=False, **options):
    return result_of(Agent(OpenAIChat("m", base_url=server.url, api_key=""), **options), stream)


@both_ways
def test_a_gateways_stop_does_not_hide_the_providers_reason(stream):
    reply = chat("half")
    reply["choices"][0]["native_finish_reason"] = "MAX_TOKENS"
    with openai_server(in_turn(reply)) as server:
        assert asked(server, stream).status == "max_tokens"


@both_ways
def test_the_older_form_of_a_call(stream):
    with openai_server(
        in_turn(chat(function_call=chat_call()["function"], reason="function_call"), chat("a"))
    ) as server:
        assert len(asked(server, stream, tools=[weather]).tool_calls) == 1


THOUGHT = {"completion_tokens_details": {"reasoning_tokens": 30}}
CACHED = {"prompt_tokens_details": {"cached_tokens": 80}}


@both_ways
@pytest.mark.parametrize(
    ("read", "written", "more"),
    [
        pytest.param(100, 70, {"total_tokens": 170} | THOUGHT | CACHED, id="within"),
        pytest.param(100, 70, THOUGHT | CACHED, id="within, no total"),
        pytest.param(100, 40, {"total_tokens": 170} | THOUGHT | CACHED, id="reasoning apart"),
        pytest.param(100, 40, {"total_tokens": 170}, id="reasoning only in the total"),
        pytest.param(100, 10, {"reasoning_tokens": 60}, id="reasoning apart, no total"),
        pytest.param(20, 70, CACHED, id="cache apart, no total"),
        pytest.param(60, 40, {"total_tokens": 170, "cache_read_input_tokens": 40} | THOUGHT, id="both apart"),
    ],
)
def test_each_token_counts_once(read, written, more, stream):
    with openai_server(
        in_turn(chat("a", usage={"prompt_tokens": read, "completion_tokens": written} | more))
    ) as server:
        assert asked(server, stream).usage == TokenUsage(100, 70)


@both_ways
def test_anthropics_cached_tokens_are_input(stream):
    reply = claude(text("a"), tokens=70)
    reply["usage"] |= {"cache_read_input_tokens": 80, "cache_creation_input_tokens": 15}
    with anthropic_server(in_turn(reply)) as server:
        agent = Agent(AnthropicMessages("m", base_url=server.url, api_key=""))
        assert result_of(agent, stream).usage == TokenUsage(100, 70)


def test_which_hosts_get_the_newer_name_of_the_limit():
    newer = "api.openai.com eu.api.openai.com A.OpenAI.azure.com a.openai.azure.us a.cognitiveservices.azure.com"
    newer += " a.services.ai.azure.com eastus.api.cognitive.microsoft.com"
    older = "localhost api.openai.com.example notapi.openai.com a.cloudapp.azure.com"
    assert {limit_name(host) for host in newer.split()} == {"max_completion_tokens"}
    assert {limit_name(host) for host in older.split()} == {"max_tokens"}


def test_a_proxy_that_asks_for_the_newer_name_gets_it():
    def answer(body, _):
        if "max_tokens" in body:
            raise Refusal("Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens' instead.")
        return chat(str(body["max_completion_tokens"]))

    with openai_server(answer) as server:
        agent = Agent(OpenAIChat("m", base_url=server.url, api_key=""), model_settings=ModelSettings(max_tokens=9))
        assert [agent.run("q").output for _ in range(2)] == ["9", "9"]
        assert len(server.refused) == 1
        with pytest.raises(ModelError, match="Unsupported parameter"):
            asked(server, model_settings=ModelSettings(extra={"max_tokens": 9}))


def test_the_organisation_and_project(monkeypatch):
    monkeypatch.setenv("OPENAI_ORG_ID", "org-1\n")
    monkeypatch.setenv("OPENAI_PROJECT_ID", "proj-1")
    with openai_server(in_turn(chat("a"))) as server:
        asked(server)
        monkeypatch.setenv("OPENAI_ORG_ID", "")
        Agent(OpenAIChat("m", base_url=server.url, api_key="", headers={"OpenAI-Project": "mine"})).run("q")
    sent = [
        [item.headers.get_all(f"openai-{name}") for name in ("organization", "project")] for item in server.requests
    ]
    assert sent == [[["org-1"], ["proj-1"]], [None, ["mine"]]]
