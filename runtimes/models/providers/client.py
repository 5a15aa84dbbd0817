"""The client: it finds the model, and makes each request on the one loop that the model's connections belong to."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from wasm_sandbox import UsageError
from wasm_sandbox._support import check_duration

from ...messages import AgentPrompt, ModelResponse
from ..request_loop import on_request_loop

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
        self._new_exchange = partial(Exchange, model, base_url, timeout)
        exchange = self._new_exchange()
        # A forked child makes its own. On its parent's connections it would read its parent's replies.
        self._exchange_by_process = {os.getpid(): exchange}
        self.model, self.provider = exchange.model.model_name, exchange.model.system

    async def complete(self, prompt: AgentPrompt, on_delta: Callable[[str], object]) -> ModelResponse:
        if (process := os.getpid()) not in self._exchange_by_process:
            self._exchange_by_process[process] = self._new_exchange()
        return await on_request_loop(partial(self._exchange_by_process[process].ask, prompt), on_delta)
