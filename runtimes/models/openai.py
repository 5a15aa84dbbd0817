"""OpenAI's Chat Completions format, which most other servers speak too."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from wasm_sandbox import UsageError

from ..messages import AgentPrompt, Message, ModelError, ModelResponse
from .client import Endpoint, HTTPModelClient
from .openai_reply import CALL_EXTRAS, REASONING_KEYS, OpenAIReply
from .wire import arguments_of, given, object_schema, wire_name

_OFFICIAL = "https://api.openai.com/v1"
_OPENAI_HOSTS = re.compile(
    r"(.+\.)?(api\.openai\.com|(openai|cognitiveservices|services\.ai)\.azure\.(com|us|cn)"
    r"|api\.cognitive\.(microsoft\.(com|us)|azure\.cn))\.?",
    re.IGNORECASE,
)
_UNWANTED = re.compile(r"unsupported|not (supported|permitted|allowed)|unknown|unrecognized|forbidden|remove", re.I)
_WANTED = re.compile(r"reasoning_content.{0,40}(must be passed back|is missing)|missing\W+reasoning_content", re.I)


def limit_name(host: str) -> str:
    """OpenAI's newer models refuse the older name, which is the only one that some other servers know."""
    return "max_completion_tokens" if _OPENAI_HOSTS.fullmatch(host) else "max_tokens"


@dataclass(frozen=True)
class _Dialect:
    """Where servers differ. A server's refusals tell which way it goes."""

    limit_name: str
    # Fields of reasoning that the server gives, but does not take back.
    unwanted: frozenset[str] = frozenset()
    # Whether each of the model's messages needs `reasoning_content`, if only an empty one.
    needs_reasoning: bool = False

    def after(self, error: ModelError, body: dict[str, Any]) -> _Dialect:
        text = str(error)
        if error.status_code not in (400, 422):
            return self
        if _WANTED.search(text):
            return replace(self, needs_reasoning=True)
        if not _UNWANTED.search(text):
            return self
        if "max_completion_tokens" in text and self.limit_name in body:
            return replace(
                self, limit_name="max_completion_tokens" if self.limit_name == "max_tokens" else "max_tokens"
            )
        return replace(self, unwanted=self.unwanted | (REASONING_KEYS.keys() & set(re.findall(r"\w+", text))))


class OpenAIChat(HTTPModelClient):
    """Any server that speaks Chat Completions.

    It reads OPENAI_API_KEY, OPENAI_BASE_URL, OPENAI_ORG_ID and OPENAI_PROJECT_ID.
    """

    provider = "openai"

    def _find_endpoint(self, base_url: str | None, api_key: str | None) -> Endpoint:
        base_url = base_url or os.environ.get("OPENAI_BASE_URL") or _OFFICIAL
        key = (os.environ.get("OPENAI_API_KEY", "") if api_key is None else api_key).strip()
        if base_url.startswith(_OFFICIAL) and not key:
            raise UsageError("Set OPENAI_API_KEY, or pass api_key, or give the base_url of another server")
        headers = {
            "authorization": f"Bearer {key}" if key else None,
            "openai-organization": os.environ.get("OPENAI_ORG_ID", "").strip() or None,
            "openai-project": os.environ.get("OPENAI_PROJECT_ID", "").strip() or None,
        }
        return Endpoint(base_url, "/chat/completions", given(**headers))

    def _prepare(self) -> None:
        self._dialect = _Dialect(limit_name(self._transport.host))

    async def _ask(self, prompt: AgentPrompt, on_delta: Callable[[str], object]) -> ModelResponse:
        dialect = self._dialect
        tried = [self._body(prompt, dialect)]
        while True:
            try:
                response = await self._transport.post(tried[-1], partial(OpenAIReply, prompt), on_delta)
            except ModelError as error:
                dialect = dialect.after(error, tried[-1])
                if (body := self._body(prompt, dialect)) in tried:
                    raise
                tried.append(body)
            else:
                if len(tried) > 1:
                    self._dialect = dialect
                return response

    def _body(self, prompt: AgentPrompt, dialect: _Dialect) -> dict[str, Any]:
        settings = prompt.settings
        body = given(
            model=self.model,
            messages=_messages(prompt, dialect),
            temperature=settings.temperature,
            top_p=settings.top_p,
        )
        body |= given(**{dialect.limit_name: settings.max_tokens})
        if prompt.tools:
            functions = [
                {
                    "name": wire_name(spec.name),
                    "description": spec.description,
                    "parameters": object_schema(spec.parameters),
                }
                for spec in prompt.tools
            ]
            choice: Any = settings.tool_choice
            if choice not in (None, "auto", "none", "required"):
                choice = {"type": "function", "function": {"name": wire_name(choice)}}
            tools = [{"type": "function", "function": function} for function in functions]
            body |= given(tools=tools, tool_choice=choice, parallel_tool_calls=settings.parallel_tool_calls)
        if prompt.stream:
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        return given(**body | dict(settings.extra))


def _messages(prompt: AgentPrompt, dialect: _Dialect) -> list[dict[str, Any]]:
    sent: list[dict[str, Any]] = [{"role": "system", "content": prompt.system}] if prompt.system else []
    for message in (_message(item, dialect) for item in prompt.messages):
        # Many chat templates insist that roles alternate.
        if message["role"] == "user" and sent and sent[-1]["role"] == "user":
            sent[-1]["content"] += "\n\n" + message["content"]
        elif message["role"] != "assistant" or message["content"] or "tool_calls" in message:
            sent.append(message)
    return sent


def _message(message: Message, dialect: _Dialect) -> dict[str, Any]:
    if message.role == "tool":
        return {"role": "tool", "tool_call_id": message.tool_call_id, "content": message.content}
    if message.role != "assistant":
        # A system message in mid-conversation holds program output, which must not carry the system's authority.
        return {"role": "user", "content": message.content}
    calls = [
        {
            "id": call.id,
            "type": "function",
            "function": {"name": wire_name(call.name), "arguments": json.dumps(arguments_of(call), ensure_ascii=False)},
        }
        for call in message.tool_calls
    ]
    for call, extra in zip(calls, message.provider_data.get(CALL_EXTRAS, ()), strict=False):
        call |= given(extra_content=extra)
    reasoning = {"reasoning_content": ""} if dialect.needs_reasoning else {}
    for name, key in REASONING_KEYS.items():
        if key in message.provider_data and name not in dialect.unwanted:
            reasoning[name] = message.provider_data[key]
    return {"role": "assistant", "content": message.content or None} | given(tool_calls=calls or None) | reasoning
