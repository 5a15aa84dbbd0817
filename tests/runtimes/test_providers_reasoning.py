"""Reasoning goes back to its provider as it came, whatever happens to the conversation in between."""

import hashlib
import json
from dataclasses import replace

import pytest
from provider_servers import (
    MARKS,
    NAMES,
    QUESTION,
    SIGNATURE,
    THOUGHT,
    Reply,
    ask,
    client,
    dummy_keys,  # noqa: F401
    provider_server,
    spec,
)
from support import python

from runtimes import Agent, InMemoryMemory, Message, OpenAIChat, SQLiteMemory
from wasm_sandbox import Tool

pytestmark = MARKS
every_provider = pytest.mark.parametrize("provider", NAMES)
PAY = Tool(lambda: "paid", name="pay")
PAYING = Reply(calls=(("pay", {}),))


def as_it_came(provider, text="It is 5.", call_id="call_0"):
    """PAYING, as the provider wants it back."""
    return {
        "openai": [
            {"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": THOUGHT}], "encrypted_content": SIGNATURE},
            {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [{"type": "output_text", "text": text, "annotations": []}]},
            {"type": "function_call", "id": "fc_0", "call_id": call_id, "name": "pay", "arguments": "{}"},
        ],
        "chat": {"role": "assistant", "reasoning_content": THOUGHT, "content": text, "tool_calls": [{"id": call_id, "type": "function", "function": {"name": "pay", "arguments": "{}"}}]},
        "anthropic": [
            {"type": "thinking", "thinking": THOUGHT, "signature": SIGNATURE},
            {"type": "redacted_thinking", "data": "sealed"},
            {"type": "text", "text": text},
            {"type": "tool_use", "id": call_id, "name": "pay", "input": {}},
        ],
        "google": [{"text": THOUGHT, "thought": True}, {"text": text}, {"functionCall": {"name": "pay", "args": {}}, "thoughtSignature": SIGNATURE}],
        "bedrock": [
            {"reasoningContent": {"reasoningText": {"text": THOUGHT, "signature": SIGNATURE}}},
            {"text": text},
            {"toolUse": {"toolUseId": call_id, "name": "pay", "input": {}}},
        ],
    }[provider]  # fmt: skip


def first_reply(provider, body):
    if provider == "openai":
        return body["input"][1:4]
    if provider == "google":
        parts = body["contents"][1]["parts"]
        # Gemini gave no id, so this one is made up.
        del parts[-1]["functionCall"]["id"]
        return parts
    return body["messages"][1] if provider == "chat" else body["messages"][1]["content"]


def exchange(model, stream=False):
    reply = ask(model, tools=[spec("pay")], stream=stream)
    data = json.loads(json.dumps(reply.provider_data, allow_nan=False))
    return Message("assistant", reply.text, tool_calls=reply.tool_calls, provider_data=data)


def go_on(model, message):
    outputs = [Message("tool", "paid", tool_call_id=call.id) for call in message.tool_calls]
    return ask(model, QUESTION, message, *outputs, tools=[spec("pay")])


@every_provider
@pytest.mark.parametrize("stream", [False, True])
def test_it_goes_back_even_with_edited_text_and_ids(provider, stream):
    with provider_server(PAYING) as server:
        message = exchange(model := client(provider, server), stream)
        go_on(model, message)
        go_on(model, replace(message, content="edited", tool_calls=[replace(message.tool_calls[0], id="new")]))
    assert first_reply(provider, server.bodies[1]) == as_it_came(provider)
    assert first_reply(provider, server.bodies[2]) == as_it_came(provider, "edited", "new")


def test_a_dropped_call_stays_dropped():
    with provider_server(Reply(calls=PAYING.calls * 2)) as server:
        message = exchange(model := client("openai", server))
        go_on(model, replace(message, content="", tool_calls=message.tool_calls[1:]))
    assert [item.get("id") for item in server.bodies[1]["input"]] == [None, "rs_1", "fc_1", None]


def test_it_survives_memory_and_a_pause_in_another_process(tmp_path):
    script = """
        import sys
        from pathlib import Path
        from runtimes import Agent, PydanticAIModel, SQLiteMemory
        from wasm_sandbox import Tool
        model, pay = PydanticAIModel(sys.argv[1], base_url=sys.argv[2]), Tool(lambda: "paid", name="pay", needs_approval=True)
        agent = Agent(model, tools=[pay], memory=SQLiteMemory("memory.db"))
        print(agent.resume(Path("state").read_bytes(), {sys.argv[3]: True}).status)
    """
    tools = [Tool(lambda: "paid", name="pay", needs_approval=True)]
    with provider_server(PAYING, Reply()) as server:
        agent = Agent(client("openai", server), tools=tools, memory=SQLiteMemory(tmp_path / "memory.db"))
        paused = agent.run("q", conversation="c")
        (tmp_path / "state").write_bytes(paused.state)
        finished = python(
            script,
            NAMES["openai"],
            server.url,
            paused.pending[0].id,
            cwd=tmp_path,
            env={"PYTHONWARNINGS": "always::ResourceWarning"},
        )
        assert (finished.stdout, "ResourceWarning" in finished.stderr) == ("ok\n", False), finished.stderr
        agent.run("again", conversation="c")
    assert [first_reply("openai", body) for body in server.bodies[1:]] == [as_it_came("openai")] * 2


def test_a_conversation_moves_between_providers_and_back():
    memory = InMemoryMemory()
    with provider_server(*[PAYING, Reply()] * 7) as server:
        models = [*(client(provider, server) for provider in NAMES), OpenAIChat("m", base_url=server.url)]
        for model in [*models, models[0]]:
            assert Agent(model, tools=[PAY], memory=memory).run("q", conversation="c").status == "ok"
    openings = server.bodies[::2]
    assert [str(body).count("paid") for body in openings] == list(range(7))
    assert [body for body in openings[:-1] if THOUGHT in str(body) or SIGNATURE in str(body)] == []
    assert first_reply("openai", openings[-1]) == as_it_came("openai")


def test_a_call_id_from_another_server_is_made_legal():
    with provider_server(PAYING) as server:
        message = exchange(client("chat", server))
        go_on(
            client("anthropic", server),
            replace(message, tool_calls=[replace(message.tool_calls[0], id="functions.pay:0")]),
        )
    call, output = (turn["content"][-1] for turn in server.bodies[1]["messages"][1:])
    assert (call["id"], set(call["id"]) & set(".:")) == (output["tool_use_id"], set())


@pytest.mark.filterwarnings("ignore::pydantic_ai.models.anthropic.AnthropicStaleThinkingBlockWarning")
def test_thinking_that_the_window_has_cut_loose_is_dropped():
    def refuse(request):
        error = {
            "type": "invalid_request_error",
            "message": "messages.1.content.0: Invalid `signature` in `thinking` block. The block is bound to a different conversation.",
        }
        request.reply(400, json.dumps({"type": "error", "error": error}), content_type="application/json")

    with provider_server(PAYING, PAYING, refuse, Reply()) as server:
        agent = Agent(client("anthropic", server), tools=[PAY], memory=InMemoryMemory(window=3))
        assert agent.run("q", conversation="c").status == "ok"
    assert len(server.bodies[-1]["messages"]) == 3
    assert "drop_block" in str(server.bodies[-1]["thinking"])


def test_text_with_half_a_surrogate_pair_is_stored_and_sent():
    with provider_server(Reply(pieces=("a\ud800",), calls=(("pay", {"to": "\ud800"}),))) as server:
        go_on(model := client("openai", server), exchange(model))
    assert first_reply("openai", server.bodies[1])[1]["content"][0]["text"] == "a?"


def stored(reply, **changes):
    digest = hashlib.sha256(json.dumps(reply, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
    return {"pydantic_ai": {"version": 1, "model": NAMES["anthropic"], "reply": reply, "sha256": digest} | changes}


def test_format_1_opens_and_other_data_costs_only_the_reasoning():
    thinking = {"part_kind": "thinking", "content": THOUGHT, "signature": SIGNATURE, "provider_name": "anthropic"}
    reply = {"provider_name": "anthropic", "parts": [thinking, {"part_kind": "text", "content": "hi"}]}
    unusable = [
        None,
        {"pydantic_ai": [7]},
        {"pydantic_ai": {"version": 1, "model": NAMES["anthropic"]}},
        stored(reply, version=2),
        stored(reply, sha256="of another reply"),
        stored(7),
        stored({"parts": [thinking, {"part_kind": "unknown"}]}),
    ]
    with provider_server(Reply()) as server:
        model = client("anthropic", server)
        for data in [stored(reply), *unusable]:
            ask(model, QUESTION, Message("assistant", "hi", provider_data=data), QUESTION)
    whole, *others = (first_reply("anthropic", body) for body in server.bodies)
    assert whole == [as_it_came("anthropic")[0], {"type": "text", "text": "hi"}]
    assert others == [whole[1:]] * len(unusable)
