"""What each provider's server sends, as its documentation gives it. A reply reasons, speaks, and may make calls."""

import asyncio
import base64
import json
import os
import socket
import struct
import zlib
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import pytest
import trustme
from servers import serving

from runtimes import AgentPrompt, Message, PydanticAIModel
from runtimes.models.providers import connections
from wasm_sandbox import ToolSpec

KEY = "dummy-key-0123456789"
THOUGHT = "a private thought"
# Gemini's signatures are bytes, so this is base64.
SIGNATURE = base64.b64encode(b"signed by its provider..").decode()


@dataclass
class Reply:
    """It takes 100 tokens, of which 60 were cached, and gives 30, of which 20 are reasoning."""

    pieces: tuple = ("It is", " ", "5.")
    calls: tuple = ()
    # The provider's own word. By default, the good one.
    reason: str | None = None
    # The stream ends before it gives a reason.
    is_cut: bool = False

    @property
    def text(self):
        return "".join(self.pieces)


def sse(events):
    return "".join((f"event: {e['type']}\n" if "type" in e else "") + f"data: {json.dumps(e)}\n\n" for e in events)


def halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def responses(reply, is_stream):
    thought = {"type": "summary_text", "text": THOUGHT}
    items = [{"type": "reasoning", "id": "rs_1", "summary": [thought], "encrypted_content": SIGNATURE}]
    if reply.pieces:
        said = {"type": "output_text", "text": reply.text, "annotations": []}
        content = {"type": "refusal", "refusal": reply.text} if reply.reason == "refusal" else said
        items.append(
            {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [content]}
        )
    for number, (name, arguments) in enumerate(reply.calls):
        text = arguments if isinstance(arguments, str) else json.dumps(arguments)
        items.append(
            {
                "type": "function_call",
                "id": f"fc_{number}",
                "call_id": f"call_{number}",
                "name": name,
                "arguments": text,
            }
        )
    usage = {
        "input_tokens": 100,
        "input_tokens_details": {"cached_tokens": 60},
        "output_tokens": 30,
        "output_tokens_details": {"reasoning_tokens": 20},
        "total_tokens": 130,
    }
    head = {
        "id": "resp_1",
        "object": "response",
        "created_at": 1,
        "model": "gpt-6.1-sol",
        "status": "in_progress",
        "output": [],
    }
    whole = head | {"status": "completed", "output": items, "usage": usage}
    if reply.reason == "failed":
        whole |= {"status": "failed", "error": {"code": "server_error", "message": "failed"}}
    elif reply.reason not in (None, "refusal"):
        whole |= {"status": "incomplete", "incomplete_details": {"reason": reply.reason}}
    if not is_stream:
        return json.dumps(whole)
    events = [{"type": "response.created", "response": head}]
    for index, item in enumerate(items):
        at = {"item_id": item["id"], "output_index": index}
        empty = {
            "reasoning": {"summary": [], "encrypted_content": None},
            "message": {"content": []},
            "function_call": {"arguments": ""},
        }
        events.append({"type": "response.output_item.added", "output_index": index, "item": item | empty[item["type"]]})
        if item["type"] == "reasoning":
            events.append(
                {
                    "type": "response.reasoning_summary_part.added",
                    **at,
                    "summary_index": 0,
                    "part": thought | {"text": ""},
                }
            )
            events.append({"type": "response.reasoning_summary_text.delta", **at, "summary_index": 0, "delta": THOUGHT})
        elif item["type"] == "message":
            kind, field = ("refusal", "refusal") if reply.reason == "refusal" else ("output_text", "text")
            events += [
                {"type": f"response.{kind}.delta", **at, "content_index": 0, "delta": piece} for piece in reply.pieces
            ]
            events.append({"type": f"response.{kind}.done", **at, "content_index": 0, field: reply.text})
        else:
            events += [
                {"type": "response.function_call_arguments.delta", **at, "delta": half}
                for half in halves(item["arguments"])
            ]
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    events += [] if reply.is_cut else [{"type": f"response.{whole['status']}", "response": whole}]
    return sse(event | {"sequence_number": number} for number, event in enumerate(events))


def chat(reply, is_stream):
    calls = [
        {
            "index": number,
            "id": f"call_{number}",
            "type": "function",
            "function": {"name": name, "arguments": arguments if isinstance(arguments, str) else json.dumps(arguments)},
        }
        for number, (name, arguments) in enumerate(reply.calls)
    ]
    reason = reply.reason or ("tool_calls" if calls else "stop")
    usage = {
        "prompt_tokens": 100,
        "prompt_tokens_details": {"cached_tokens": 60},
        "completion_tokens": 30,
        "completion_tokens_details": {"reasoning_tokens": 20},
        "total_tokens": 130,
    }
    head = {
        "id": "chat_1",
        "created": 1,
        "model": "local",
        "object": "chat.completion.chunk" if is_stream else "chat.completion",
    }
    if not is_stream:
        message = {
            "role": "assistant",
            "content": reply.text,
            "reasoning_content": THOUGHT,
            "tool_calls": calls or None,
        }
        return json.dumps(
            head | {"choices": [{"index": 0, "message": message, "finish_reason": reason}], "usage": usage}
        )
    deltas = [
        {"role": "assistant", "reasoning_content": THOUGHT},
        *({"content": piece} for piece in reply.pieces),
        *({"tool_calls": [call]} for call in calls),
    ]
    body = sse(head | {"choices": [{"index": 0, "delta": delta}]} for delta in deltas)
    end = [
        head | {"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]},
        head | {"choices": [], "usage": usage},
    ]
    return body if reply.is_cut else body + sse(end) + "data: [DONE]\n\n"


def anthropic(reply, is_stream):
    blocks = [
        {"type": "thinking", "thinking": THOUGHT, "signature": SIGNATURE},
        {"type": "redacted_thinking", "data": "sealed"},
    ]
    blocks += [{"type": "text", "text": reply.text}] if reply.pieces else []
    blocks += [
        {"type": "tool_use", "id": f"call_{number}", "name": name, "input": arguments}
        for number, (name, arguments) in enumerate(reply.calls)
    ]
    reason = reply.reason or ("tool_use" if reply.calls else "end_turn")
    usage = {"input_tokens": 30, "cache_creation_input_tokens": 10, "cache_read_input_tokens": 60, "output_tokens": 30}
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": "claude-sonnet-5-5"}
    if not is_stream:
        return json.dumps(head | {"content": blocks, "stop_reason": reason, "usage": usage})
    events = [{"type": "message_start", "message": head | {"content": [], "usage": usage | {"output_tokens": 1}}}]
    for index, block in enumerate(blocks):
        empty, deltas = {
            "thinking": (
                {"thinking": "", "signature": ""},
                [{"type": "thinking_delta", "thinking": THOUGHT}, {"type": "signature_delta", "signature": SIGNATURE}],
            ),
            "redacted_thinking": ({}, []),
            "text": ({"text": ""}, [{"type": "text_delta", "text": piece} for piece in reply.pieces]),
            "tool_use": (
                {"input": {}},
                [{"type": "input_json_delta", "partial_json": half} for half in halves(json.dumps(block.get("input")))],
            ),
        }[block["type"]]
        events.append({"type": "content_block_start", "index": index, "content_block": block | empty})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    end = [
        {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 30}},
        {"type": "message_stop"},
    ]
    return sse(events + ([] if reply.is_cut else end))


def gemini(reply, is_stream):
    said = [{"text": piece} for piece in (reply.pieces if is_stream else filter(None, [reply.text]))]
    calls = [{"functionCall": {"name": name, "args": arguments}} for name, arguments in reply.calls]
    # The first call is signed, or else the last part.
    (calls[0] if calls else said[-1])["thoughtSignature"] = SIGNATURE
    parts = [{"text": THOUGHT, "thought": True}, *said, *calls]
    usage = {
        "promptTokenCount": 100,
        "cachedContentTokenCount": 60,
        "candidatesTokenCount": 10,
        "thoughtsTokenCount": 20,
        "totalTokenCount": 130,
    }

    def chunk(parts, is_last):
        candidate = {"content": {"role": "model", "parts": parts}} | (
            {"finishReason": reply.reason or "STOP"} if is_last else {}
        )
        return {
            "candidates": [candidate],
            "usageMetadata": usage,
            "modelVersion": "gemini-3-pro-preview",
            "responseId": "r1",
        }

    if not is_stream:
        return json.dumps(chunk(parts, True))
    return sse(chunk([part], part is parts[-1] and not reply.is_cut) for part in parts)


def aws_event(kind, payload):
    """One message of application/vnd.amazon.eventstream."""
    fields = {":event-type": kind, ":content-type": "application/json", ":message-type": "event"}
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in fields.items()
    )
    body = json.dumps(payload).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(body), len(headers))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + body
    return message + struct.pack(">I", zlib.crc32(message))


def bedrock(reply, is_stream):
    uses = [
        {"toolUseId": f"call_{number}", "name": name, "input": arguments}
        for number, (name, arguments) in enumerate(reply.calls)
    ]
    stop = {"stopReason": reply.reason or ("tool_use" if uses else "end_turn")}
    usage = {
        "inputTokens": 30,
        "cacheWriteInputTokens": 10,
        "cacheReadInputTokens": 60,
        "outputTokens": 30,
        "totalTokens": 130,
    }
    metadata = {"usage": usage, "metrics": {"latencyMs": 1}}
    if not is_stream:
        content = [{"reasoningContent": {"reasoningText": {"text": THOUGHT, "signature": SIGNATURE}}}]
        content += [{"text": reply.text}] * bool(reply.pieces) + [{"toolUse": use} for use in uses]
        return json.dumps({"output": {"message": {"role": "assistant", "content": content}}} | stop | metadata)
    blocks = [(None, [{"reasoningContent": {"text": THOUGHT}}, {"reasoningContent": {"signature": SIGNATURE}}])]
    blocks += [(None, [{"text": piece} for piece in reply.pieces])] * bool(reply.pieces)
    blocks += [
        (
            {"toolUse": {"toolUseId": use["toolUseId"], "name": use["name"]}},
            [{"toolUse": {"input": half}} for half in halves(json.dumps(use["input"]))],
        )
        for use in uses
    ]
    events = [("messageStart", {"role": "assistant"})]
    for index, (start, deltas) in enumerate(blocks):
        at = {"contentBlockIndex": index}
        events += [("contentBlockStart", at | {"start": start})] * bool(start)
        events += [*(("contentBlockDelta", at | {"delta": delta}) for delta in deltas), ("contentBlockStop", at)]
    events += [] if reply.is_cut else [("messageStop", stop), ("metadata", metadata)]
    return b"".join(aws_event(*event) for event in events)


def answer(request, reply):
    """Sends the reply in the format that the request's path asks for, and leaves the connection open."""
    path = request.path
    paths = {
        "/responses": responses,
        "/chat/completions": chat,
        "/v1/messages": anthropic,
        "/models/": gemini,
        "/converse": bedrock,
    }
    write = next(write for part, write in paths.items() if part in path)
    is_stream = "stream" in path or json.loads(request.body).get("stream", False)
    body = write(reply, is_stream)
    body = body if isinstance(body, bytes) else body.encode()
    kind = "application/vnd.amazon.eventstream" if write is bedrock else "text/event-stream"
    request.protocol_version, request.close_connection = "HTTP/1.1", False
    # The headers and the body are two writes, and the second would wait for an acknowledgement.
    request.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    request.reply(
        200,
        body,
        content_type=kind if is_stream else "application/json",
        content_length=str(len(body)),
        connection="keep-alive",
    )


@contextmanager
def provider_server(*replies):
    """Gives the replies in turn, and the last one again and again. A reply may also be a function of the request."""

    def respond(request):
        server.bodies.append(json.loads(request.body))
        # On a reused connection too, a reply that gives no length ends when the connection does.
        request.protocol_version, request.close_connection = "HTTP/1.0", True
        reply = replies[min(len(server.bodies), len(replies)) - 1]
        reply(request) if callable(reply) else answer(request, reply)

    with serving(respond) as server:
        server.bodies = []
        yield server


NAMES = {
    "openai": "openai:gpt-6.1-sol",
    "chat": "openai-chat:local",
    "anthropic": "anthropic:claude-sonnet-5-5",
    "google": "google:gemini-3-pro-preview",
    "bedrock": "bedrock:us.anthropic.claude-sonnet-5-5",
}
# With these no SDK looks for credentials elsewhere. Each test also names its server.
ENVIRONMENT = {
    "OPENAI_API_KEY": KEY,
    "ANTHROPIC_API_KEY": KEY,
    "GOOGLE_API_KEY": KEY,
    "AWS_ACCESS_KEY_ID": "dummy-access-id",
    "AWS_SECRET_ACCESS_KEY": "dummy-secret",
    "AWS_SESSION_TOKEN": KEY,
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_MAX_ATTEMPTS": "1",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}
# pydantic-ai warns of a model by today's date.
MARKS = [pytest.mark.usefixtures("dummy_keys"), pytest.mark.filterwarnings("ignore:Model .* is deprecated")]
QUESTION = Message("user", "q")


@cache
def one_certificate(folder):
    trustme.CA().cert_pem.write_to_path(path := folder / "one-certificate.pem")
    return str(path)


@pytest.fixture
def dummy_keys(monkeypatch, tmp_path_factory):
    # Each new client would spend 0.1 s on loading the system's certificates.
    monkeypatch.setenv("SSL_CERT_FILE", one_certificate(tmp_path_factory.getbasetemp()))
    # No connection outlasts its test by much.
    monkeypatch.setattr(connections, "IDLE_SECONDS", 0.01)
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "ANTHROPIC_", "GOOGLE_", "GEMINI_", "AWS_")):
            monkeypatch.delenv(name)
    for name, value in ENVIRONMENT.items():
        monkeypatch.setenv(name, value)


def spec(name):
    return ToolSpec(name=name, description="", parameters={"type": "object", "properties": {"a": {"type": "integer"}}})


def client(provider, server, **options):
    return PydanticAIModel(NAMES[provider], base_url=server.url, **options)


def ask(model, *messages, on_delta=lambda piece: None, **fields):
    return asyncio.run(model.complete(AgentPrompt(messages=messages or [QUESTION], **fields), on_delta))
