from __future__ import annotations

import re
from collections import deque
from collections.abc import Callable, Iterable

from ..messages import AgentPrompt, ModelError, ModelResponse, ModelToolCall

Reply = str | ModelToolCall | ModelResponse | Exception


class ScriptedModel:
    """A model for tests. It gives its replies in order, and keeps in `prompts` what it was sent.

    A reply is text, a call, a whole response, an exception to raise, or a function of the prompt that gives one.
    """

    def __init__(self, replies: Iterable[Reply | Callable[[AgentPrompt], Reply]]) -> None:
        self._replies = deque([replies] if isinstance(replies, str) else replies)
        self.prompts: list[AgentPrompt] = []

    async def complete(self, prompt: AgentPrompt, on_delta: Callable[[str], object]) -> ModelResponse:
        self.prompts.append(prompt)
        if not self._replies:
            raise ModelError(f"The script has no reply for request {len(self.prompts)}")
        reply = self._replies.popleft()
        reply = reply(prompt) if callable(reply) else reply
        if isinstance(reply, Exception):
            raise reply
        if not isinstance(reply, ModelResponse):
            reply = ModelResponse(reply) if isinstance(reply, str) else ModelResponse(tool_calls=[reply])
        for piece in re.findall(r"\S+\s*|\s+", reply.text) if prompt.stream else ():
            on_delta(piece)
        return reply
