"""Finds the model that "provider:model" names, or says what it lacks."""

from __future__ import annotations

from collections.abc import Callable
from inspect import signature
from typing import Any

from pydantic_ai.exceptions import UserError
from pydantic_ai.models import Model, infer_model
from pydantic_ai.providers import Provider, infer_provider, infer_provider_class

from wasm_sandbox import UsageError
from wasm_sandbox._support import server_url

_FORM = 'Write "provider:model", with a provider such as openai, anthropic, google or bedrock'


def find_model(model: str | Model, base_url: str | None) -> Model:
    if isinstance(model, Model):
        if base_url:
            raise UsageError("A Model object has its own base URL. Give base_url to its provider")
        return model
    if not isinstance(model, str):
        raise UsageError(f"model must be a name or a pydantic-ai Model, not {type(model).__name__}. {_FORM}")
    provider, _, name = (part.strip() for part in model.partition(":"))
    if not (provider and name):
        raise UsageError(f"{model!r} lacks a provider or a model. {_FORM}")
    try:
        return infer_model(f"{provider.lower()}:{name}", lambda provider: _provider(provider, base_url))
    except (ImportError, UserError) as error:
        # pydantic-ai's message names the package to install, or the variable to set.
        advice = " Set AWS_DEFAULT_REGION" if "region_name" in str(error) else ""
        raise UsageError(f"Cannot use {model}: {error}{advice}") from error


def _provider(name: str, base_url: str | None) -> Provider[Any]:
    try:
        make: Callable[..., Provider[Any]] = infer_provider_class(name)
    except ValueError:
        raise UsageError(f"pydantic-ai has no provider {name!r}. {_FORM}") from None
    if not base_url:
        return infer_provider(name)
    if name.startswith("gateway/") or "base_url" not in signature(make).parameters:
        raise UsageError(f"The provider {name} takes no base URL. Pass a pydantic-ai Model that is set up for it")
    return make(base_url=str(server_url("base_url", base_url)))
