"""Switches off two guesses that pydantic-ai makes for Chat Completions, each of which could run the wrong code."""

from __future__ import annotations

from copy import copy

from pydantic_ai.models import Model
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel

# By name, since importing each class needs its SDK.
_GUESSING = {"OpenAIChatModel", "GroqModel", "HuggingFaceModel"}
_PROFILE = {
    # It would cut <think>...</think> out of a string in code, and pass an unfinished draft off as the reply. No model
    # writes this invisible character first, so the text reaches the runtime whole.
    "thinking_tags": ("\N{WORD JOINER}<think>", "</think>"),
    # It would take a stream that just ends for a whole reply.
    "openai_chat_streaming_requires_finish_reason": True,
}


def without_guesses(model: Model) -> Model:
    """The caller's own object is not changed."""
    if isinstance(model, WrapperModel):
        model = copy(model)
        model.wrapped = without_guesses(model.wrapped)
    elif isinstance(model, FallbackModel):
        model = copy(model)
        model.models = [without_guesses(member) for member in model.models]
    elif any(kind.__name__ in _GUESSING for kind in type(model).__mro__):
        model = copy(model)
        model.profile = {**model.profile, **_PROFILE}  # type: ignore[typeddict-item]
    return model
