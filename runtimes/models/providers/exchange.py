"""One request to a pydantic-ai model, and what becomes of its failures."""

from __future__ import annotations

import asyncio
from collections.abc import Callable

from pydantic_ai import messages as ai
from pydantic_ai.direct import model_request, model_request_stream
from pydantic_ai.exceptions import ModelAPIError, ModelHTTPError, UserError
from pydantic_ai.models import Model
from pydantic_ai.settings import ModelSettings

from wasm_sandbox import UsageError
from wasm_sandbox._support import shorten

from ...messages import AgentPrompt, ModelError, ModelResponse
from .connections import connected
from .history import history_of
from .keys import without_keys
from .naming import find_model
from .profiles import without_guesses
from .reply import UnfinishedReply, read_reply
from .settings import parameters_of, settings_of

_MAX_RETRIES = 2


class Exchange:
    def __init__(self, model: str | Model, base_url: str | None, timeout: float | None) -> None:
        self.model = without_guesses(find_model(model, base_url))
        # Google's SDK would not retry at all. A Model object keeps what its owner chose.
        may_retry = isinstance(model, str) and "max_retries" not in self.model.unsupported_settings
        self._defaults = ModelSettings(max_retries=_MAX_RETRIES) if may_retry else ModelSettings()
        # A forked child cannot make a Model object anew, so that must have no connection to inherit.
        self._keeps_connections = isinstance(model, str)
        self._timeout = timeout

    async def ask(self, prompt: AgentPrompt, on_delta: Callable[[str], object]) -> ModelResponse:
        deadline = asyncio.timeout(self._timeout)
        try:
            async with deadline, connected(self.model, keep_open=self._keeps_connections):
                reply = await self._request(prompt, on_delta)
            return read_reply(reply, prompt, self.model)
        except UsageError:
            raise
        except Exception as error:
            # Each SDK has exceptions of its own, and pydantic-ai lets some through.
            failure = self._explained(error, is_late=deadline.expired())
        # Raised here, it has no link to the SDK's exception, which may hold the key.
        raise failure

    async def _request(self, prompt: AgentPrompt, on_delta: Callable[[str], object]) -> ai.ModelResponse:
        history = history_of(prompt.messages, self.model)
        settings, parameters = self._defaults | settings_of(prompt, self.model), parameters_of(prompt)
        # The run has its own span for this request. pydantic-ai's would count the tokens again.
        if not prompt.stream:
            return await model_request(
                self.model, history, model_settings=settings, model_request_parameters=parameters, instrument=False
            )
        async with model_request_stream(
            self.model, history, model_settings=settings, model_request_parameters=parameters, instrument=False
        ) as stream:
            async for event in stream:
                if piece := _text_in(event):
                    on_delta(piece)
            return stream.get()

    def _explained(self, error: Exception, *, is_late: bool) -> ModelError | UsageError:
        # botocore looks for credentials only now. It is known by name, since it may not be installed.
        if type(error).__name__ == "NoCredentialsError":
            return UsageError("Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE")
        if is_late:
            problem = f"no complete reply within {self._timeout:g} s"
        elif isinstance(error, UnfinishedReply | ModelAPIError | UserError):
            problem = str(error)
        else:
            problem = f"the request failed with {type(error).__name__}: {error}"
        text = f"{self.model.system}: {shorten(without_keys(problem, self.model), 1000)}"
        if isinstance(error, ModelHTTPError):
            return ModelError(text, status_code=error.status_code)
        return UsageError(text) if isinstance(error, UserError) else ModelError(text)


def _text_in(event: ai.ModelResponseStreamEvent) -> str:
    """A part's first piece comes with its start. Its end repeats them all."""
    match event:
        case ai.PartStartEvent(part=ai.TextPart(content=piece)):
            return piece
        case ai.PartDeltaEvent(delta=ai.TextPartDelta(content_delta=piece)):
            return piece
    return ""
