"""Streams and counts that no sound server sends."""

import asyncio
import json

import httpx
import pytest

from runtimes import AgentPrompt, TokenUsage
from runtimes.models import transport
from runtimes.models.anthropic_reply import AnthropicReply
from runtimes.models.openai_reply import OpenAIReply

TEXT, TOOL = {"type": "text", "text": ""}, {"type": "tool_use", "id": "1", "name": "f", "input": {}}
END = [{"type": "message_delta", "delta": {"stop_reason": "end_turn"}}, {"type": "message_stop"}]


def start(block):
    return {"type": "content_block_start", "index": 0, "content_block": block}


def text(piece):
    return {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": piece}}


def read(kind, *events):
    body = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
    response = httpx.Response(200, headers={"content-type": "text/event-stream"}, content=body)
    return asyncio.run(transport.read_reply(response, kind(AgentPrompt(), print)))


def test_blocks_that_share_an_index_are_all_kept_and_a_repeated_start_adds_none():
    reply = read(AnthropicReply, start(TEXT), text("Looking."), start(TOOL), start(TOOL), text(""), *END)
    assert (reply.text, [call.name for call in reply.tool_calls]) == ("Looking.", ["f"])


def test_text_that_belongs_to_no_text_block_is_a_failure_and_is_not_dropped():
    with pytest.raises(transport._Failure, match="not in the expected format"):
        read(AnthropicReply, start(TOOL), text("The answer"), *END)


@pytest.mark.parametrize("block", [{"type": None}, TOOL | {"partial_json": [1]}])
def test_a_malformed_block_fails_now_and_not_when_it_is_used(block):
    with pytest.raises(transport._Failure, match="not in the expected format"):
        read(AnthropicReply, start(block), *END)


def test_a_count_below_zero_gives_no_tokens_back():
    begin = {"type": "message_start", "message": {"usage": {"input_tokens": -5, "output_tokens": -1}}}
    assert read(AnthropicReply, begin, *END).usage == TokenUsage(0, 0)
    last = {"choices": [{"finish_reason": "stop"}], "usage": {"prompt_tokens": -5, "completion_tokens": 2}}
    assert read(OpenAIReply, last).usage == TokenUsage(0, 2)
