"""Chooses which of a conversation's reasoning is sent back. The keys here are stored in `Message.provider_data`."""

from __future__ import annotations

import hashlib
import json
import re
from dataclasses import replace
from typing import Any

from ..messages import AgentPrompt, Message, ModelError

# The host that gave the data.
HOST = "host"
# How often the server has refused the conversation's reasoning, and a hash of all that came before this reply.
FIT = "reasoning_fit"
_BAD_SIGNATURE = re.compile(
    r"invalid\W+(signature|data)\W+in\W+(redacted_)?thinking|thinking\W+blocks.{0,60}cannot be modified"
    r"|corrupted thought signature",
    re.IGNORECASE,
)


def is_about_signatures(error: ModelError) -> bool:
    return _BAD_SIGNATURE.search(str(error)) is not None


def from_host(prompt: AgentPrompt, host: str) -> AgentPrompt:
    """Without what other servers gave. Data that names no host goes to any."""
    messages = [item if item.provider_data.get(HOST, host) == host else _bare(item) for item in prompt.messages]
    return replace(prompt, messages=messages)


def refusals_so_far(prompt: AgentPrompt) -> int:
    return max((item.provider_data[FIT][0] for item in prompt.messages if FIT in item.provider_data), default=0)


def still_fitting(prompt: AgentPrompt, refusals: int) -> tuple[AgentPrompt, dict[str, Any]]:
    """The prompt without the reasoning that the server would refuse, and the data to store with the reply.

    Signed reasoning holds only while all that came before it is unchanged. Many servers never check, so all of it is
    sent until one refuses. From then on each reply records what came before it, and its reasoning is sent while that
    is the same. The count of refusals is in the hash, so one more refusal drops all earlier reasoning for good.
    """
    if not refusals:
        return prompt, {}
    tools = [(spec.name, spec.description, spec.parameters) for spec in prompt.tools]
    before = hashlib.sha256(json.dumps([refusals, prompt.system, tools]).encode())
    messages = []
    for message in prompt.messages:
        fits = message.provider_data.get(FIT) == [refusals, before.hexdigest()]
        messages.append(message if fits else _bare(message))
        calls = [(call.id, call.name, call.arguments) for call in message.tool_calls]
        before.update(json.dumps([fits, message.role, message.content, message.tool_call_id, calls]).encode())
    return replace(prompt, messages=messages), {FIT: [refusals, before.hexdigest()]}


def _bare(message: Message) -> Message:
    return replace(message, provider_data={})
