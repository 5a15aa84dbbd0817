"""What the built-in model clients share: their options, and the steps of one request."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

from ..messages import AgentPrompt, ModelError, ModelResponse
from . import reasoning


class Endpoint(NamedTuple):
    base_url: str
    path: str
    headers: Mapping[str, str]


class HTTPModelClient(ABC):
    """A client for one wire format. A subclass says where to post, and how to get a reply."""

    def __init__(
        self,
        model: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float | None = 600.0,
        max_retries: int = 2,
    ) -> None:
        # It imports httpx, which is slow.
        from .transport import Transport

        self.model = model
        endpoint = self._find_endpoint(base_url, api_key)
        sent = {**endpoint.headers, **dict(headers or {})}
        self._transport = Transport(endpoint.base_url, endpoint.path, sent, timeout=timeout, max_retries=max_retries)
        self._prepare()

    async def complete(self, prompt: AgentPrompt, on_delta: Callable[[str], object]) -> ModelResponse:
        """If the server refuses the conversation's signed reasoning, it asks once more without that."""
        prompt = reasoning.from_host(prompt, self._transport.host)
        refusals, has_spoken = reasoning.refusals_so_far(prompt), False

        def forward(text: str) -> None:
            nonlocal has_spoken
            has_spoken = True
            on_delta(text)

        sent, fit = reasoning.still_fitting(prompt, refusals)
        try:
            response = await self._ask(sent, forward)
        except ModelError as error:
            has_reasoning = any(message.provider_data for message in sent.messages)
            if has_spoken or not has_reasoning or not self._may_drop_reasoning(prompt, error):
                raise
            sent, fit = reasoning.still_fitting(prompt, refusals + 1)
            response = await self._ask(sent, forward)
        data = {**response.provider_data, **fit}
        return replace(response, provider_data=data | {reasoning.HOST: self._transport.host} if data else {})

    def _may_drop_reasoning(self, prompt: AgentPrompt, error: ModelError) -> bool:
        return reasoning.is_about_signatures(error)

    @abstractmethod
    def _find_endpoint(self, base_url: str | None, api_key: str | None) -> Endpoint:
        """What the caller left out comes from the provider's environment variables."""

    @abstractmethod
    def _prepare(self) -> None:
        """Sets up what the client learns about its server as it goes."""

    @abstractmethod
    async def _ask(self, prompt: AgentPrompt, on_delta: Callable[[str], object]) -> ModelResponse:
        """Gets one reply, which may take more than one request."""
