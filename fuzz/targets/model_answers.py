"""A model server's answer, whole or streamed, with any field or byte changed, and cut into chunks anywhere.

Oracle: a client gives its own kind of failure, or a response with fields of the right types that can be sent back.
The chunks make no difference, and the text that was streamed is the response's text.
"""

import json

from choices import Choices, random_inputs

from runtimes import AgentPrompt, Message
from runtimes.models import anthropic, openai, transport
from runtimes.models.anthropic_reply import AnthropicReply
from runtimes.models.openai_reply import OpenAIReply
from targets._documents import Document, as_json, damaged, in_pieces
from targets._loop import run

TRANSPORT, *_ = COVERS = [
    f"runtimes/models/{name}.py" for name in ("transport", "openai_reply", "anthropic_reply", "stop_reasons")
]
FAULTS = [
    (TRANSPORT, "LookupError, TypeError, AttributeError", "TypeError, AttributeError"),
    (TRANSPORT, "line += rest", "line = bytearray(rest)"),
    (TRANSPORT, 'chunk.removeprefix(b"\\n") if after_return else chunk', "chunk"),
]
LONGEST = 48
_TEXTS = ["stop", "length", "refusal", "error", "max_tokens", "text", "tool_use", "thinking", "redacted_thinking"]
_TEXTS += ["reasoning.summary", "citations_delta", "signature_delta", "message_stop", "signature", "id", "usage"]
_TEXTS += ["partial_json", "extra_content", "native_finish_reason", "function_call", "reasoning", "index", "citation"]
CALL = {"index": 0, "id": "1", "function": {"name": "f", "arguments": "{}"}}
DETAIL = {"type": "reasoning.text", "text": "r", "index": 0}
CHOICE = {"content": "é", "reasoning_details": [DETAIL], "reasoning_content": "r", "tool_calls": [CALL]}
USAGE = {"prompt_tokens": 1, "total_tokens": 3, "prompt_tokens_details": {"cached_tokens": 2}}
TEXT, TOOL = {"type": "text", "text": "é"}, {"type": "tool_use", "id": "1", "name": "f", "input": {}}
THOUGHT = {"type": "thinking", "thinking": "t", "signature": "s"}


def anthropic_stream(block, delta):
    return [
        {"type": "message_start", "message": {"usage": {"input_tokens": 1}}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 1}},
        {"type": "message_stop"},
    ]


def openai_stream(first, last):
    return [{"choices": [{"delta": first}]}, {"choices": [{"delta": last, "finish_reason": "stop"}], "usage": USAGE}]


_ANSWERS = {
    OpenAIReply: [
        {"choices": [{"message": CHOICE, "native_finish_reason": "stop"}], "usage": USAGE},
        openai_stream(CHOICE, {"reasoning_details": [DETAIL | {"signature": "s"}], "tool_calls": [CALL]}),
        openai_stream({"content": [TEXT]}, {"function_call": CALL["function"]}),
    ],
    AnthropicReply: [
        {"content": [THOUGHT, TEXT, TOOL], "usage": {"input_tokens": 1}, "stop_reason": "end_turn"},
        anthropic_stream(TEXT, {"type": "text_delta", "text": "b"}),
        anthropic_stream(TEXT, {"type": "citations_delta", "citation": {}}),
        anthropic_stream(TOOL, {"type": "input_json_delta", "partial_json": "{}"}),
        anthropic_stream(THOUGHT, {"type": "thinking_delta", "thinking": "u"}),
    ],
}
ANSWERS = [(kind, Document(answer, _TEXTS)) for kind, answers in _ANSWERS.items() for answer in answers]
PROMPT = AgentPrompt(stream=True)


class Response:
    """What the transport asks of httpx's."""

    def __init__(self, status, is_stream, chunks):
        self.status_code, self.is_success = status, status == 200
        self.headers = {"content-type": "text/event-stream"} if is_stream else {}
        self._chunks = chunks

    async def aiter_bytes(self):
        for chunk in self._chunks:
            yield chunk


def seeds():
    return [*(bytes([index]) for index in range(len(ANSWERS))), *random_inputs(150, LONGEST)]


async def read(kind, response):
    """The reply or the failure's text, and the pieces that were streamed."""
    pieces = []
    try:
        return await transport.read_reply(response, kind(PROMPT, pieces.append)), pieces
    except transport._Failure as failure:
        return str(failure), pieces


async def read_both_ways(kind, status, is_stream, body, chunks):
    outcome = await read(kind, Response(status, is_stream, chunks))
    if is_stream and len(chunks) > 1:
        # As text, since NaN differs from itself.
        assert repr(await read(kind, Response(status, is_stream, [body]))) == repr(outcome)
    return outcome


def as_events(events, choices):
    end = choices.pick([b"\n", b"\r\n", b"\r"])
    # An event's data may take several lines.
    start = choices.pick([b"data: ", b"data:", b": comment" + end + b"event: e" + end + b"data:\t"])
    comma = choices.pick([b',"', b"," + end + b'data: "'])
    lines = [start + as_json(event).replace(b',"', comma, 1) for event in events]
    return b"".join(line + end + end for line in [*lines, *[b"data: [DONE]"] * choices.one_in(4)])


def check(data):
    choices = Choices(data)
    kind, document = choices.pick(ANSWERS)
    is_stream, answer = isinstance(document.value, list), document.changed(choices)
    body = as_events(answer if isinstance(answer, list) else [answer], choices) if is_stream else as_json(answer)
    body = damaged(choices, body) if choices.one_in(8) else body
    status = choices.pick([400, 429, 500]) if choices.one_in(64) else 200
    reply, pieces = run(read_both_ways(kind, status, is_stream, body, in_pieces(choices, body)))
    if isinstance(reply, str):
        assert len(data) > 1, reply
        return
    assert all(isinstance(field, str) for call in reply.tool_calls for field in vars(call).values())
    # Two blocks may take turns.
    assert sorted("".join(pieces)) == sorted(reply.text), body
    assert min(reply.usage.input_tokens, reply.usage.output_tokens) >= 0, body
    message = Message("assistant", reply.text, tool_calls=reply.tool_calls, provider_data=reply.provider_data)
    prompt = AgentPrompt(messages=[message])
    is_openai = kind is OpenAIReply
    json.dumps(openai._messages(prompt, openai._Dialect("max_tokens")) if is_openai else anthropic._messages(prompt))
