"""The client: it finds the model, and makes each request on the one loop that the model's connections belong to."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING

from wasm_sandbox import UsageError
from wasm_sandbox._support import check_duration, shared_loop

from ...messages import AgentPrompt, ModelResponse

if TYPE_CHECKING:
    from pydantic_ai.models import Model


class PydanticAIModel:
    """Any model that pydantic-ai knows, as "provider:model" or as one of its `Model` objects."""

    def __init__(self, model: str | Model, *, base_url: str | None = None, timeout: float | None = 600.0) -> None:
        check_duration("timeout", timeout)
        try:
            from .exchange import Exchange
        except ImportError as error:
            advice = "Install the extra providers: in a clone of wasm-sandbox, pip install '.[providers]'"
            raise UsageError(f"PydanticAIModel needs pydantic-ai ({error}). {advice}") from error
        self._exchange = Exchange(model, base_url, timeout)
        self.model = self._exchange.model.model_name
        self.provider = self._exchange.model.system

    async def complete(self, prompt: AgentPrompt, on_delta: Callable[[str], object]) -> ModelResponse:
        # An SDK's connections work only on the loop that opened them, and callers come with any loop.
        own_loop = asyncio.get_running_loop()
        pieces: asyncio.Queue[str | None] = asyncio.Queue()
        asking = self._exchange.ask(prompt, lambda piece: own_loop.call_soon_threadsafe(pieces.put_nowait, piece))
        request = asyncio.run_coroutine_threadsafe(asking, shared_loop())
        reply = asyncio.wrap_future(request)
        reply.add_done_callback(lambda _: pieces.put_nowait(None))
        try:
            while (piece := await pieces.get()) is not None:
                on_delta(piece)
            return await reply
        finally:
            request.cancel()
            reply.cancel()
