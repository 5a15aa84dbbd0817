"""A prompt's settings, system prompt and tools, as pydantic-ai takes them."""

from __future__ import annotations

from typing import Any, cast

from pydantic_ai.messages import InstructionPart
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from wasm_sandbox import UsageError

from ...messages import AgentPrompt
from ..wire import given, object_schema, wire_name
from .history import encodable


def parameters_of(prompt: AgentPrompt) -> ModelRequestParameters:
    tools = [
        # In strict mode a provider takes fewer schemas, and the gate checks the arguments anyway.
        ToolDefinition(
            name=wire_name(spec.name),
            description=spec.description,
            parameters_json_schema=object_schema(spec.parameters),
            strict=False,
        )
        for spec in prompt.tools
    ]
    system = [InstructionPart(content=encodable(prompt.system))] if prompt.system else None
    return ModelRequestParameters(function_tools=tools, instruction_parts=system)


def settings_of(prompt: AgentPrompt, model: Model) -> ModelSettings:
    """pydantic-ai lays these over the model's own."""
    wanted = prompt.settings
    settings = given(temperature=wanted.temperature, top_p=wanted.top_p, max_tokens=wanted.max_tokens)
    if prompt.tools:
        choice = wanted.tool_choice
        settings |= given(
            tool_choice=choice if choice is None or choice in ("auto", "none", "required") else [wire_name(choice)],
            parallel_tool_calls=wanted.parallel_tool_calls,
        )
    if wanted.extra:
        name = _setting_for_extra(model)
        own = cast("dict[str, Any]", model.settings or {})
        settings[name] = {**(own.get(name) or {}), **wanted.extra}
    return cast("ModelSettings", settings)


def _setting_for_extra(model: Model) -> str:
    if "extra_body" not in model.unsupported_settings:
        return "extra_body"
    if model.system == "bedrock":
        return "bedrock_additional_model_requests_fields"
    raise UsageError(
        f"pydantic-ai cannot add ModelSettings.extra to a request to {model.system}. "
        "Pass a pydantic-ai Model that has the provider's own options in its settings"
    )
