"""How long to wait before another attempt."""

from __future__ import annotations

import random

# Enough for any wait to reach its cap, and too few to overflow a float.
_MAX_STEPS = 32


def backoff(retries: int, *, first: float, factor: float, longest: float, jitter: float) -> float:
    """Seconds to wait after `retries` earlier retries: `first`, times `factor` for each, up to `longest`.

    A random share of at most `jitter` is taken off, so that clients that failed together do not return together.
    """
    return min(first * factor ** min(retries, _MAX_STEPS), longest) * random.uniform(1 - jitter, 1)
