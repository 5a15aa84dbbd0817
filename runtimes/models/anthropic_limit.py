"""Chooses `max_tokens`, which Anthropic requires, when the user has not. Thinking counts towards it."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ..messages import ModelError

DEFAULT_MAX_TOKENS = 4096
THINKING_MAX_TOKENS = 16_384
LARGEST_MAX_TOKENS = 64_000
_MODEL_MAXIMUM = re.compile(r"max_tokens: \d+ > (\d+)")
_CONTEXT_LIMIT = re.compile(r"context limit: (\d+) \+ \d+ > (\d+)")


@dataclass
class KnownLimits:
    """What a client has learnt about its model."""

    needed: int = DEFAULT_MAX_TOKENS
    maximum: int | None = None


class OutputLimit:
    """The limit for one reply. It rises when it cuts off a model that thinks, and falls when the server refuses it."""

    def __init__(self, known: KnownLimits, thinking: Mapping[str, Any]) -> None:
        self._known = known
        self._ceiling = known.maximum
        if thinking.get("type") == "disabled":
            self._wanted = DEFAULT_MAX_TOKENS
        elif thinking:
            budget = thinking.get("budget_tokens")
            with_answer = DEFAULT_MAX_TOKENS + (budget if isinstance(budget, int) else 0)
            self._wanted = max(known.needed, THINKING_MAX_TOKENS, with_answer)
        else:
            self._wanted = known.needed

    @property
    def tokens(self) -> int:
        return min(self._wanted, self._ceiling or self._wanted)

    def grow(self) -> None:
        self._known.needed = max(self._known.needed, min(4 * self.tokens, LARGEST_MAX_TOKENS))
        self._wanted = max(self._wanted, self._known.needed)

    def shrink_for(self, error: ModelError) -> bool:
        """Whether the error says that the limit is too high, and there is a lower one to try."""
        text = str(error)
        if error.status_code != 400 or "max_tokens" not in text or "budget_tokens" in text:
            return False
        maximum, context = _MODEL_MAXIMUM.search(text), _CONTEXT_LIMIT.search(text)
        if maximum:
            lower = int(maximum[1])
        elif context:
            lower = int(context[2]) - int(context[1])
        else:  # a compatible server, with words of its own
            lower = max(self.tokens // 2, DEFAULT_MAX_TOKENS)
        if not 0 < lower < self.tokens:
            return False
        if "context" not in text:
            self._known.maximum = lower
        self._ceiling = lower
        return True


class TextOnce:
    """Passes on streamed text. A second try is passed on only where it continues what the first one said."""

    def __init__(self, on_delta: Callable[[str], object]) -> None:
        self._on_delta = on_delta
        self._said: list[str] = []
        self._to_repeat = ""
        self._differs = False

    def start_again(self) -> None:
        self._to_repeat, self._differs = "".join(self._said), False

    def __call__(self, text: str) -> None:
        repeated, new = text[: len(self._to_repeat)], text[len(self._to_repeat) :]
        self._differs = self._differs or not self._to_repeat.startswith(repeated)
        self._to_repeat = self._to_repeat[len(repeated) :]
        if new and not self._differs:
            self._said.append(new)
            self._on_delta(new)
