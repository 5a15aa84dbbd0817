"""A reply as `Message.provider_data` keeps it, with the reasoning and signatures that its provider needs back."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter
from pydantic_ai import messages as ai
from pydantic_ai.models import Model

FORMAT = 1
_KEY = "pydantic_ai"
# Usage and times are of no use later, and a stored `state` could ask pydantic-ai to resume a reply.
_FIELDS = {"parts", "model_name", "provider_name", "provider_url", "canonical_system", "provider_details"}
_REPLY = TypeAdapter(ai.ModelResponse)


def to_provider_data(reply: ai.ModelResponse, model: Model) -> dict[str, Any]:
    data = _REPLY.dump_python(reply, mode="json", include=_FIELDS, exclude_none=True)
    return {_KEY: {"version": FORMAT, "model": _name_of(model), "reply": data, "sha256": _digest(data)}}


def stored_reply(provider_data: object, model: Model) -> ai.ModelResponse | None:
    """None if it is damaged, newer, or another model's, which could not check its signatures."""
    stored = provider_data.get(_KEY) if isinstance(provider_data, Mapping) else None
    if not isinstance(stored, Mapping) or (stored.get("version"), stored.get("model")) != (FORMAT, _name_of(model)):
        return None
    try:
        # A damaged signature looks like any other, and the provider would refuse every later request.
        if _digest(data := stored["reply"]) != stored["sha256"]:
            return None
        return _REPLY.validate_python({key: data[key] for key in _FIELDS if key in data})
    except (ValueError, TypeError, LookupError, RecursionError):
        return None


def _digest(data: object) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def _name_of(model: Model) -> str:
    return f"{model.system}:{model.model_name}"
