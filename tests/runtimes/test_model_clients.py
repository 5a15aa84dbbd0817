"""Both clients, over real HTTP on loopback."""

import json
import logging
import subprocess
import sys
from pathlib import Path

import pytest
from agent_scripts import code, weather
from servers import serving
from support import environment

from runtimes import Agent, AnthropicMessages, CodeActRuntime, EventType, ModelError, ModelSettings, OpenAIChat
from runtimes.models import transport

KEY = "sk-very-secret"


class OpenAIWire:
    client = OpenAIChat

    def whole(self, text):
        return {
            "choices": [{"message": {"content": text}, "finish_reason": "stop"}],
            "usage": {"prompt_tokens": 5, "completion_tokens": 2},
        }

    def text(self, *pieces):
        return [{"choices": [{"delta": {"content": piece}}]} for piece in pieces]

    def call(self, index, *pieces):
        fragments = [
            {"id": f"id{index}", "function": {"name": "weather"}},
            *({"function": {"arguments": piece}} for piece in pieces),
        ]
        return [{"choices": [{"delta": {"tool_calls": [{"index": index} | item]}}]} for item in fragments]

    end = (
        {"choices": [{"delta": {}, "finish_reason": "stop"}]},
        {"choices": [], "usage": {"prompt_tokens": 5, "completion_tokens": 2}},
    )

    def outputs(self, body):
        return [(item["tool_call_id"], item["content"]) for item in body["messages"] if item["role"] == "tool"]


class AnthropicWire:
    client = AnthropicMessages

    def whole(self, text):
        return {
            "content": [{"type": "text", "text": text}] * bool(text),
            "usage": {"input_tokens": 5, "output_tokens": 2},
        }

    def block(self, index, start, kind, field, pieces):
        deltas = [
            {"type": "content_block_delta", "index": index, "delta": {"type": kind, field: piece}} for piece in pieces
        ]
        return [{"type": "content_block_start", "index": index, "content_block": start}, {"type": "ping"}, *deltas]

    def text(self, *pieces):
        return self.block(0, {"type": "text", "text": ""}, "text_delta", "text", pieces)

    def call(self, index, *pieces):
        start = {"type": "tool_use", "id": f"id{index}", "name": "weather", "input": {}}
        return self.block(index, start, "input_json_delta", "partial_json", pieces)

    end = (
        {
            "type": "message_delta",
            "delta": {"stop_reason": "end_turn"},
            "usage": {"input_tokens": 5, "output_tokens": 2},
        },
        {"type": "message_stop"},
    )

    def outputs(self, body):
        return [(item["tool_use_id"], item["content"]) for item in body["messages"][-1]["content"]]


@pytest.fixture(params=[OpenAIWire(), AnthropicWire()], ids=["openai", "anthropic"])
def wire(request, monkeypatch):
    monkeypatch.setattr(transport, "FIRST_BACKOFF_SECONDS", 0.001)
    return request.param


def scripted(*replies):
    """A reply is a body, a list of events, or a status with its headers."""
    left = list(replies)

    def respond(request):
        reply = left.pop(0)
        if isinstance(reply, tuple):
            request.reply(reply[0], f"refused {KEY}", **reply[1])
        elif isinstance(reply, list):
            request.reply(content_type="text/event-stream")
            for byte in "".join(
                f": comment\r\ndata: {json.dumps(item, ensure_ascii=False)}\r\n\r\n" for item in reply
            ).encode():
                request.wfile.write(bytes([byte]))
        else:
            request.reply(body=reply if isinstance(reply, str) else json.dumps(reply))

    return serving(respond)


def agent_of(wire, server, **options):
    return Agent(wire.client("m", base_url=server.url + "/v1", api_key=KEY), tools=[weather], **options)


def test_streamed_tool_call_fragments(wire):
    calls = [*wire.call(0, '{"ci', 'ty": "北', '京"}'), *wire.call(1, '{"city":', '"Oslo"}'), *wire.end]
    with scripted(calls, [*wire.text("a\u2028", "é"), *wire.end]) as server:
        events = list(agent_of(wire, server).stream("q"))
    assert [event.payload for event in events if event.type is EventType.MODEL_DELTA] == ["a\u2028", "é"]
    assert wire.outputs(json.loads(server.requests[1].body)) == [("id0", '{"high":2}'), ("id1", '{"high":4}')]
    assert (events[-1].payload.output, events[-1].payload.usage.total_tokens) == ("a\u2028é", 14)
    assert KEY in str(server.requests[0].headers)


def test_429_and_500_are_retried_after_the_time_asked_for(wire, caplog):
    caplog.set_level(logging.DEBUG)
    with scripted((429, {"retry_after": "0.3"}), (500, {}), wire.whole("ok")) as server:
        assert agent_of(wire, server).run("q").output == "ok"
    assert "again in 0.3 s (status 429)" in caplog.text
    assert KEY not in caplog.text


@pytest.mark.parametrize(
    ("status", "headers", "tries"), [(500, {}, 3), (401, {}, 1), (429, {"retry_after": "9999"}, 1)]
)
def test_a_refusal_raises_without_the_key(wire, status, headers, tries):
    with scripted(*[(status, headers)] * 3) as server, pytest.raises(ModelError, match=r"refused \[key\]") as caught:
        agent_of(wire, server).run("q")
    assert (caught.value.status_code, len(server.requests)) == (status, tries)


def test_a_stream_cut_short_is_retried_unless_it_had_spoken(wire):
    with scripted(wire.call(0, '{"ci'), wire.text("half")) as server, pytest.raises(ModelError, match="cut short"):
        list(agent_of(wire, server).stream("q"))
    assert len(server.requests) == 2


def test_empty_and_foreign_replies(wire):
    with scripted("", wire.whole(""), "<html>") as server:
        result = agent_of(wire, server).run("q")
        assert (result.status, result.output) == ("ok", "")
        with pytest.raises(ModelError, match="expected format"):
            agent_of(wire, server).run("q")


def test_a_silent_server_times_out(wire):
    with serving(lambda request: request.rfile.read(1)) as server, pytest.raises(ModelError, match=r"within 0\.1 s"):
        Agent(wire.client("m", base_url=server.url, timeout=0.1, max_retries=0)).run("q")


def test_program_output_is_sent_in_the_user_role(wire):
    with scripted(wire.whole(code("1 / 0")), wire.whole("sorry")) as server:
        settings = ModelSettings(temperature=0, max_tokens=9, extra={"seed": 1})
        agent_of(wire, server, runtime=CodeActRuntime(), model_settings=settings).run("q")
    body = json.loads(server.requests[1].body)
    assert [item["role"] for item in body["messages"]][-3:] == ["user", "assistant", "user"]
    assert (body["temperature"], body["max_tokens"], body["seed"], "tools" in body) == (0, 9, 1, False)


def test_the_command_shows_each_step(tmp_path):
    (tmp_path / "tools.py").write_text("def double(n: int): return 2 * n")
    with scripted(*(OpenAIWire().whole(code(text)) for text in ("double()", "double(21)"))) as server:
        command = [
            Path(sys.executable).with_name("wasm-agent"),
            "q",
            "--tools",
            "tools.py",
            "--runtime",
            "CodeAct",
            "--model",
            "m",
        ]
        env = environment({"OPENAI_API_KEY": KEY})
        finished = subprocess.run(
            [*command, "--base-url", server.url], capture_output=True, text=True, cwd=tmp_path, env=env
        )
    assert (finished.returncode, finished.stdout) == (0, "42\n")
    assert "Field required\nStep 2\n  | double(21)\n  42\n" in finished.stderr
    assert server.requests[0].headers["authorization"] == f"Bearer {KEY}"


@pytest.mark.parametrize(
    "reply", [{"choices": []}, [], [{"object": "error"}], [{"choices": [{"delta": {}, "finish_reason": "error"}]}]]
)
def test_an_aborted_reply_is_no_answer(reply):
    with scripted(reply) as server, pytest.raises(ModelError):
        Agent(OpenAIChat("m", base_url=server.url, max_retries=0)).run("q")


def test_reasoning_goes_back_with_its_calls_and_a_key_in_a_header_is_hidden():
    call = {"id": "1", "function": {"name": "weather", "arguments": "{}"}, "extra_content": {"signature": "s"}}
    reply = {"choices": [{"message": {"reasoning_content": "hm", "tool_calls": [call]}}]}
    with scripted(reply, (401, {})) as server, pytest.raises(ModelError, match=r"refused \[key\]"):
        Agent(OpenAIChat("m", base_url=server.url, api_key="e", headers={"api-key": KEY})).run("q")
    sent = json.loads(server.requests[1].body)["messages"][-2]
    assert (sent["reasoning_content"], sent["tool_calls"][0]["extra_content"]) == ("hm", {"signature": "s"})
