"""What the built-in model clients share: their options, and the steps of one request."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from ..messages import AgentPrompt, ModelResponse

if TYPE_CHECKING:
    from .transport import Assembler


class Endpoint(NamedTuple):
    base_url: str
    path: str
    headers: Mapping[str, str]


class HTTPModelClient(ABC):
    """A client for one wire format. A subclass says where to post, what to send, and how to read the reply."""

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
        self._endpoint = endpoint = self._find_endpoint(base_url, api_key)
        sent = {**endpoint.headers, **dict(headers or {})}
        self._transport = Transport(endpoint.base_url, endpoint.path, sent, timeout=timeout, max_retries=max_retries)

    async def complete(self, prompt: AgentPrompt, on_delta: Callable[[str], object]) -> ModelResponse:
        return await self._transport.post(self._body(prompt), partial(self._assembler, prompt), on_delta)

    @abstractmethod
    def _find_endpoint(self, base_url: str | None, api_key: str | None) -> Endpoint:
        """What the caller left out comes from the provider's environment variables."""

    @abstractmethod
    def _body(self, prompt: AgentPrompt) -> dict[str, Any]:
        """The request, as JSON data."""

    @abstractmethod
    def _assembler(self, prompt: AgentPrompt, on_delta: Callable[[str], object]) -> Assembler:
        """A reader for the reply to one attempt."""
