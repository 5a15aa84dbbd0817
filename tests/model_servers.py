"""Loopback servers that answer, and refuse, as the models' providers document."""

import hashlib
import json
from contextlib import contextmanager

from servers import serving

STALE = (
    "messages.1.content.0: Invalid `signature` in `thinking` block. The block is bound to a different conversation. "
    'Remove the block, or set `thinking.block_binding.prefix_mismatch_behavior` to "drop_block".'
)


class Refusal(Exception):
    pass


@contextmanager
def provider(answer, as_events):
    """`answer(body, headers)` gives a whole reply, or raises Refusal. The server lists `bodies` and `refused`."""

    def respond(request):
        server.bodies.append(body := json.loads(request.body))
        try:
            reply = answer(body, request.headers)
        except Refusal as refusal:
            server.refused.append(str(refusal))
            error = {"type": "invalid_request_error", "message": str(refusal)}
            return request.reply(400, json.dumps({"type": "error", "error": error}))
        if not body.get("stream"):
            return request.reply(body=json.dumps(reply))
        events = "".join(f"data: {json.dumps(event)}\n\n" for event in as_events(reply))
        return request.reply(body=events, content_type="text/event-stream")

    with serving(respond) as server:
        server.bodies, server.refused = [], []
        yield server


def in_turn(*replies):
    left = list(replies)
    return lambda *_: left.pop(0) if len(left) > 1 else left[0]


def halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def chat(text=None, reason="stop", usage=None, **fields):
    choice = {"message": {"role": "assistant", "content": text, **fields}, "finish_reason": reason}
    return {"choices": [choice], "usage": usage or {"prompt_tokens": 5, "completion_tokens": 2}}


def chat_call(id="c1", **fields):
    return {"id": id, "type": "function", "function": {"name": "weather", "arguments": '{"city": "Oslo"}'}, **fields}


def chat_events(reply):
    (choice,) = reply["choices"]
    message, deltas = choice["message"], []
    for detail in message.get("reasoning_details", ()):
        if field := next((name for name in ("text", "summary") if name in detail), None):
            unsigned = {name: value for name, value in detail.items() if name not in ("signature", field)}
            fragments = [unsigned | {field: piece} for piece in halves(detail[field])]
            fragments += [unsigned | {"signature": detail["signature"]}] if "signature" in detail else []
        else:
            fragments = [detail]
        deltas += [{"reasoning_details": [fragment]} for fragment in fragments]
    for name in ("reasoning_content", "reasoning", "content"):
        deltas += [{name: piece} for piece in halves(message[name])] if message.get(name) is not None else []
    deltas += [{"tool_calls": [call | {"index": index}]} for index, call in enumerate(message.get("tool_calls", ()))]
    deltas += [{name: message[name]} for name in ("extra_content", "function_call") if name in message]
    yield from ({"choices": [{"delta": delta, "finish_reason": None}]} for delta in deltas)
    yield {"choices": [{name: value for name, value in choice.items() if name != "message"} | {"delta": {}}]}
    yield {"choices": [], "usage": reply["usage"]}


def openai_server(answer):
    return provider(answer, chat_events)


def claude(*blocks, reason="end_turn", tokens=2):
    return {"content": list(blocks), "stop_reason": reason, "usage": {"input_tokens": 5, "output_tokens": tokens}}


def text(words):
    return {"type": "text", "text": words}


def thinking(signature="sig"):
    return {"type": "thinking", "thinking": "let me see", "signature": signature}


def tool_use(id="c1"):
    return {"type": "tool_use", "id": id, "name": "weather", "input": {"city": "Oslo"}}


def claude_events(reply):
    yield {"type": "message_start", "message": {"usage": reply["usage"] | {"output_tokens": 1}}}
    for index, block in enumerate(reply["content"]):
        fields = [name for name in ("text", "thinking", "signature") if name in block]
        start = block | dict.fromkeys(fields, "")
        deltas = [{"type": f"{name}_delta", name: piece} for name in fields for piece in halves(block[name])]
        if "input" in block:
            start["input"] = {}
            deltas = [{"type": "input_json_delta", "partial_json": part} for part in halves(json.dumps(block["input"]))]
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    usage = {"output_tokens": reply["usage"]["output_tokens"]}
    yield {"type": "message_delta", "delta": {"stop_reason": reply["stop_reason"]}, "usage": usage}
    yield {"type": "message_stop"}


def anthropic_server(answer):
    return provider(answer, claude_events)


def signature_for(body, messages):
    """Binds thinking to the system prompt, the tools and the messages before it."""
    return hashlib.sha256(json.dumps([body.get("system"), body.get("tools"), messages]).encode()).hexdigest()


def result_of(agent, stream, question="q", **fields):
    return list(agent.stream(question, **fields))[-1].payload if stream else agent.run(question, **fields)
