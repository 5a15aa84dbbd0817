"""Any bytes as a model server's answer, and any text as a CodeAct reply.

Oracle: a client gives a response with fields of the right types, or its own kind of failure; the parser gives an action.
"""

import asyncio
import json

import httpx
from harness import executions, mutated
from hypothesis import given
from hypothesis import strategies as st

from runtimes import AgentPrompt, Message
from runtimes.codeact.replies import parse_reply
from runtimes.models import anthropic, openai, transport
from runtimes.models.anthropic_reply import AnthropicReply
from runtimes.models.openai_reply import OpenAIReply

READERS = {openai: OpenAIReply, anthropic: AnthropicReply}
CALL = {"index": 0, "id": "1", "function": {"name": "f", "arguments": "{}"}}
DETAILS = [{"type": "reasoning.text", "text": "r", "index": 0}]
CHOICE = {"content": "a", "reasoning_details": DETAILS, "reasoning_content": "r", "tool_calls": [CALL]}
BLOCKS = [{"type": "text", "text": "a"}, {"type": "tool_use", "id": "1", "name": "f", "input": {}}]
BLOCKS += [{"type": "thinking", "thinking": "t", "signature": "s"}]
ANSWERS = [
    (openai, {"choices": [{"message": CHOICE}], "usage": {"prompt_tokens": 1}}),
    (openai, [{"choices": [{"delta": CHOICE}]}, {"choices": [{"delta": {}, "finish_reason": "stop"}]}]),
    (anthropic, {"content": BLOCKS, "usage": {"input_tokens": 1}, "stop_reason": "end_turn"}),
    (
        anthropic,
        [
            {"type": "message_start", "message": {"usage": {"input_tokens": 1}}},
            *({"type": "content_block_start", "index": n, "content_block": block} for n, block in enumerate(BLOCKS)),
            {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "b"}},
            {"type": "content_block_delta", "index": 1, "delta": {"type": "input_json_delta", "partial_json": "{}"}},
            {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 1}},
            {"type": "message_stop"},
        ],
    ),
]
PIECES = [
    '{"type":',
    '"code"',
    '"final"',
    ',"code":',
    ',"output":',
    '"x"',
    '" x"',
    "{",
    "}",
    "[",
    '"',
    "\\",
    "\n",
    "```",
    "python",
]
PIECES += ["</think>", "<think>", "1e999", '"```py\\n', " ", ',"language":', "null"]
PIECES += ["[THINK]", "[/THINK]", "<|channel|>analysis", "<|end|>", "~~~", "````", "`", "> ", "- ", "'''", "#", "\r"]
PIECES += ["\\b", "\\frac", "\\nu", "\\u", "$", '{"type":"code","code":"', '{"type":"final","output":"', '"}']


@given(st.data())
def test_model_replies(data):
    executions[0] += 1
    draw = data.draw
    action = parse_reply("".join(draw(st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=14))))
    assert all(isinstance(field, str) for field in vars(action).values())
    client, answer = draw(st.sampled_from(ANSWERS))
    is_stream, answer = isinstance(answer, list), mutated(draw, answer)
    events = answer if isinstance(answer, list) else [answer]
    body = ("".join(f"data: {json.dumps(event)}\n\n" for event in events) if is_stream else json.dumps(answer)).encode()
    cut = draw(st.integers(0, len(body)))
    body = body[:cut] + draw(st.just(b"") | st.binary(max_size=3)) + body[cut:]
    response = httpx.Response(200, headers={"content-type": "text/event-stream"} if is_stream else {}, content=body)
    pieces = []
    try:
        reply = asyncio.run(
            transport.read_reply(response, READERS[client](AgentPrompt(stream=is_stream), pieces.append))
        )
    except transport._Failure:
        return
    texts = [reply.text, *pieces, *(field for call in reply.tool_calls for field in vars(call).values())]
    assert all(isinstance(text, str) for text in texts)
    # It can be sent back.
    message = Message("assistant", reply.text, tool_calls=reply.tool_calls, provider_data=reply.provider_data)
    dialect = [openai._Dialect("max_tokens")] if client is openai else []
    json.dumps(client._messages(AgentPrompt(messages=[message]), *dialect))
