"""What a worker may say between getting its Setup and being ready. It has run no code yet."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from .messages import Alive, Ended, Message, Raised


class Outdated(Message):
    """The host replaced a granted file or folder meanwhile, so the grants do not say what this worker can open."""

    kind: Literal["outdated"] = "outdated"


FromStarting = Alive | Outdated | Ended | Raised
FROM_STARTING: TypeAdapter[FromStarting] = TypeAdapter(Annotated[FromStarting, Field(discriminator="kind")])
