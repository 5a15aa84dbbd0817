"""Reasoning goes back as it came, and has room."""

import json

import pytest
from agent_scripts import code, weather
from model_servers import (
    STALE,
    Refusal,
    anthropic_server,
    chat,
    chat_call,
    claude,
    in_turn,
    openai_server,
    result_of,
    signature_for,
    text,
    thinking,
    tool_use,
)

from runtimes import (
    Agent,
    AnthropicMessages,
    CodeActRuntime,
    EventType,
    InMemoryMemory,
    Message,
    ModelError,
    ModelSettings,
    ModelToolCall,
    OpenAIChat,
    SQLiteMemory,
)
from wasm_sandbox import tool

both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
DETAILS = [
    {"type": "reasoning.summary", "summary": "in short", "index": 0},
    {"type": "reasoning.text", "text": "first", "signature": "s1", "index": 0},
    {"type": "reasoning.text", "text": "second", "signature": "s2", "index": 0},
    {"type": "reasoning.encrypted", "data": "abc", "index": 0},
    {"type": "reasoning.encrypted", "data": "def", "index": 0},
    {"type": "reasoning.text", "text": "third", "index": 1},
]
SIGNATURE = {"google": {"thought_signature": "g"}}
REDACTED = {"type": "redacted_thinking", "data": "xyz"}
SEARCH = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "x"}}
BLOCKS = [thinking("a"), text("one"), tool_use("c1"), REDACTED, SEARCH, thinking("b"), text("two"), tool_use("c2")]


def openai(server, **options):
    return Agent(OpenAIChat("m", base_url=server.url, api_key=""), **{"tools": [weather]} | options)


def anthropic(server, extra=None, headers=None, **options):
    model = AnthropicMessages("m", base_url=server.url, api_key="", headers=headers)
    return Agent(model, **{"tools": [weather], "model_settings": ModelSettings(extra=extra or {})} | options)


def replies_in(body):
    return [message for message in body["messages"] if message["role"] == "assistant"]


def paused_and_continued(make, server, stream, path):
    """Each part has a new client, so all that it knows comes from the paused run or the memory."""

    def agent():
        return make(server, tools=[tool(weather, needs_approval=True)], memory=SQLiteMemory(path / "memory.db"))

    paused = result_of(agent(), stream, conversation="c")
    assert agent().resume(paused.state, {call.id: True for call in paused.pending}).output == "done"
    agent().run("again", conversation="c")


@both_ways
@pytest.mark.parametrize(
    "fields",
    [
        {"reasoning_content": "hmm"},
        {"reasoning_content": ""},
        {"reasoning": "hmm", "reasoning_details": DETAILS},
        {"extra_content": SIGNATURE},
    ],
)
def test_chat_reasoning_survives_a_pause_and_the_memory(fields, stream, tmp_path):
    first = chat(tool_calls=[chat_call(extra_content=SIGNATURE), chat_call("c2")], reason="tool_calls", **fields)
    last = chat("done", **fields)
    with openai_server(in_turn(first, last)) as server:
        paused_and_continued(openai, server, stream, tmp_path)
    expected = [reply["choices"][0]["message"] for reply in (first, last)]
    assert [replies_in(body) for body in server.bodies] == [[], expected[:1], expected]


@both_ways
def test_anthropics_blocks_keep_their_order(stream, tmp_path):
    last = [thinking("c"), text("done")]
    with anthropic_server(in_turn(claude(*BLOCKS, reason="tool_use"), claude(*last))) as server:
        paused_and_continued(anthropic, server, stream, tmp_path)
    sent = [[reply["content"] for reply in replies_in(body)] for body in server.bodies]
    assert sent == [[], [BLOCKS], [BLOCKS, last]]


def test_codeact_sends_reasoning_back():
    first = [thinking(), text(code("1 / 0"))]
    with anthropic_server(in_turn(claude(*first), claude(text("sorry")))) as server:
        anthropic(server, runtime=CodeActRuntime()).run("q")
    assert replies_in(server.bodies[1])[0]["content"] == first


def remembering(provider_data, content=""):
    memory, call = InMemoryMemory(), ModelToolCall("weather", '{"city": "Oslo"}', "c1")
    reply = Message("assistant", content, tool_calls=[call], provider_data=provider_data)
    memory.append(None, "c", [Message("user", "q"), reply, Message("tool", "2", tool_call_id="c1")])
    return memory


def test_released_data_goes_to_its_own_kind_of_server_only():
    data = {"anthropic_thinking": [thinking()], "openai_reasoning_content": "hm", "openai_extra_content": [SIGNATURE]}
    with anthropic_server(in_turn(claude(text("ok")))) as first, openai_server(in_turn(chat("ok"))) as second:
        anthropic(first, memory=remembering(data)).run("q", conversation="c")
        openai(second, memory=remembering(data)).run("q", conversation="c")
    assert replies_in(first.bodies[0]) == [{"role": "assistant", "content": [thinking(), tool_use()]}]
    expected = chat(tool_calls=[chat_call(extra_content=SIGNATURE)], reasoning_content="hm")
    assert replies_in(second.bodies[0]) == [expected["choices"][0]["message"]]


def test_reasoning_stays_with_the_host_that_gave_it():
    memory = InMemoryMemory()
    with openai_server(in_turn(chat("ok", reasoning="hm"))) as server:
        for host in ("127.0.0.1", "localhost", "127.0.0.1"):
            model = OpenAIChat("m", base_url=f"http://{host}:{server.server_port}", api_key="")
            Agent(model, memory=memory).run("q", conversation="c")
    sent = [["reasoning" in reply for reply in replies_in(body)] for body in server.bodies]
    assert sent == [[], [False], [True, False]]


def test_an_edited_message_is_sent_as_edited():
    memory = remembering({"anthropic_content": [thinking(), text("secret"), {"type": "tool_use"}]}, "[removed]")
    with anthropic_server(in_turn(claude(text("ok")))) as server:
        anthropic(server, memory=memory).run("q", conversation="c")
    assert replies_in(server.bodies[0])[0]["content"] == [thinking(), text("[removed]"), tool_use()]


def test_a_field_that_the_server_does_not_take_back_is_left_out():
    def answer(body, _):
        if any("reasoning" in reply for reply in replies_in(body)):
            raise Refusal("'messages.1' : for 'role:assistant' property 'reasoning' is unsupported")
        return chat("ok", reasoning="hm")

    with openai_server(answer) as server:
        agent = openai(server)
        assert [agent.run("q", conversation="c").output for _ in range(3)] == ["ok"] * 3
    assert len(server.refused) == 1


def test_a_server_that_needs_reasoning_with_each_reply_gets_an_empty_one():
    def answer(body, _):
        if not all("reasoning_content" in reply for reply in replies_in(body)):
            raise Refusal("The `reasoning_content` in the thinking mode must be passed back to the API.")
        return chat("ok", reasoning_content="hm")

    with openai_server(answer) as server:
        agent = openai(server, memory=remembering({}))
        assert [agent.run("q", conversation="c").output for _ in range(2)] == ["ok"] * 2
    assert [reply["reasoning_content"] for reply in replies_in(server.bodies[-1])] == ["", "hm"]
    assert len(server.refused) == 1


def checking_claude(has_option=True):
    def answer(body, headers):
        config, messages = body.get("thinking", {}), body["messages"]
        binding = config.get("block_binding")
        has_beta = "thinking-binding-controls-2026-08-01" in headers.get("anthropic-beta", "").split(",")
        if binding and not (has_option and has_beta and config["type"] == "adaptive"):
            raise Refusal("thinking.block_binding: Extra inputs are not permitted")
        for index, message in enumerate(messages):
            signature = message["content"][0].get("signature")
            is_stale = signature and signature != signature_for(body, messages[:index])
            if is_stale and binding != {"prefix_mismatch_behavior": "drop_block"}:
                raise Refusal(STALE)
        signed = thinking(signature_for(body, messages))
        if messages[-1]["content"][0]["type"] == "tool_result":
            return claude(signed, text("done"))
        return claude(signed, tool_use(f"c{len(messages)}"), reason="tool_use")

    return answer


@both_ways
@pytest.mark.parametrize(
    ("config", "has_option", "refusals"),
    [(None, True, 1), ({"type": "enabled", "budget_tokens": 2000}, True, 1), (None, False, 3)],
    ids=["drop_block", "manual", "gateway"],
)
def test_thinking_that_a_window_outdates_is_refused_in_one_step_only(config, has_option, refusals, stream):
    memory = InMemoryMemory(window=9)
    with anthropic_server(checking_claude(has_option)) as server:
        for turn in range(6):
            agent = anthropic(server, {"thinking": config}, {"anthropic-beta": "mine"}, memory=memory)
            assert result_of(agent, stream, f"q{turn}", conversation="c").output == "done"
    assert len(server.refused) == refusals
    assert "mine" in server.requests[-1].headers["anthropic-beta"].split(",")
    assert ("block_binding" in server.bodies[-1].get("thinking", {})) == (has_option and not config)


def test_after_a_change_of_tools_new_thinking_still_goes_back():
    memory, extra = InMemoryMemory(), {"thinking": {"type": "enabled", "budget_tokens": 2000}}
    with anthropic_server(checking_claude()) as server:
        for tools in ([weather], [weather, code], [weather, code]):
            assert anthropic(server, extra, memory=memory, tools=tools).run("q", conversation="c").output == "done"
    firsts = [reply["content"][0]["type"] for reply in replies_in(server.bodies[-1])]
    assert (firsts, len(server.refused)) == (["tool_use", "text", "thinking", "thinking", "thinking"], 1)


def test_a_user_who_asks_for_the_error_gets_it():
    extra = {"thinking": {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "error"}}}
    headers = {"anthropic-beta": "thinking-binding-controls-2026-08-01"}
    memory = remembering({"anthropic_thinking": [thinking()]})
    with anthropic_server(checking_claude()) as server, pytest.raises(ModelError, match="different conversation"):
        anthropic(server, extra, headers, memory=memory).run("q", conversation="c")
    assert len(server.bodies) == 1


def test_signatures_that_a_gateway_stops_accepting_are_dropped_each_time():
    def answer(body, _):
        sent = [detail for reply in replies_in(body) for detail in reply.get("reasoning_details", ())]
        if any(detail["signature"] != key for detail in sent):
            raise Refusal("messages.1.content.0: Invalid `signature` in `thinking` block")
        return chat("ok", reasoning_details=[{"type": "reasoning.text", "text": "hm", "signature": key}])

    with openai_server(answer) as server:
        agent = openai(server)
        for key in "abbccc":
            assert agent.run(key, conversation="c").output == "ok"
    assert ["reasoning_details" in reply for reply in replies_in(server.bodies[-1])] == [False] * 3 + [True] * 2
    assert len(server.refused) == 2


def needing(tokens, maximum=128_000, cut=(), refusal="max_tokens: {} > {}, which is the maximum allowed"):
    def answer(body, _):
        limit = body["max_tokens"]
        if limit > maximum:
            raise Refusal(refusal.format(limit, maximum))
        if limit <= body.get("thinking", {}).get("budget_tokens", 0):
            raise Refusal("`max_tokens` must be greater than `thinking.budget_tokens`")
        if limit < tokens:
            return claude(*cut or [thinking("")], reason="max_tokens", tokens=limit)
        return claude(thinking(), text("the answer"), tokens=tokens)

    return answer


def limits(server):
    return [body["max_tokens"] for body in server.bodies]


@pytest.mark.parametrize(
    ("config", "limit"),
    [
        (None, 4096),
        ({"type": "disabled"}, 4096),
        ({"type": "adaptive"}, 16_384),
        ({"type": "enabled", "budget_tokens": 30_000}, 34_096),
    ],
)
def test_a_request_for_thinking_has_room(config, limit):
    with anthropic_server(needing(10)) as server:
        assert anthropic(server, {"thinking": config}).run("q").output == "the answer"
    assert (limits(server), "stream" in server.bodies[0]) == ([limit], limit > 21_333)


@both_ways
def test_thinking_that_our_limit_cut_off_gets_more_room(stream):
    with anthropic_server(needing(20_000)) as server:
        agent = anthropic(server)
        first, second = result_of(agent, stream), result_of(agent, stream)
    assert (first.status, first.output, first.usage.total_tokens) == ("ok", "the answer", 15 + 4096 + 16_384 + 20_000)
    assert (second.usage.output_tokens, limits(server)) == (20_000, [4096, 16_384, 64_000, 64_000])


@pytest.mark.parametrize(("begun", "streamed"), [("the a", "the answer"), ("another", "another")])
def test_text_is_not_streamed_twice(begun, streamed):
    with anthropic_server(needing(5000, cut=[thinking(), text(begun)])) as server:
        events = list(anthropic(server).stream("q"))
    assert "".join(event.payload for event in events if event.type is EventType.MODEL_DELTA) == streamed
    assert events[-1].payload.output == "the answer"


@pytest.mark.parametrize(
    ("answer", "status", "tried"),
    [
        (needing(6000, 8000), "ok", [4096, 16_384, 8000, 8000]),
        (needing(6000, 4096), "max_tokens", [4096, 16_384, 4096]),
        (needing(6000, 8192, refusal="Invalid max_tokens value"), "ok", [4096, 16_384, 8192, 8192]),
        (
            needing(6000, 7000, refusal="input length and `max_tokens` exceed context limit: 193000 + {} > 200000"),
            "ok",
            [4096, 16_384, 7000, 16_384, 7000],
        ),
        (needing(10**6), "max_tokens", [4096, 16_384, 64_000, 64_000]),
        (needing(6000, cut=[text("no thought")]), "max_tokens", [4096, 4096]),
    ],
)
def test_the_limit_stays_within_what_the_model_has(answer, status, tried):
    with anthropic_server(answer) as server:
        agent = anthropic(server)
        assert [agent.run("q", conversation="c").status for _ in range(2)] == [status] * 2
    assert limits(server) == tried
    assert '"signature": ""' not in json.dumps(server.bodies)


@pytest.mark.parametrize("settings", [ModelSettings(max_tokens=4096), ModelSettings(extra={"max_tokens": 4096})])
def test_the_users_limit_stands(settings):
    with anthropic_server(needing(5000)) as server:
        assert anthropic(server, model_settings=settings).run("q").status == "max_tokens"
    assert limits(server) == [4096]
