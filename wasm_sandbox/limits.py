from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from .errors import UsageError

MIB = 1 << 20
_RANGES = {
    "fuel": (1, 2**63 - 1),
    "memory_bytes": (1, 4096 * MIB),
    "output_bytes": (0, 2**63 - 1),
    "file_bytes": (0, 2**63 - 1),
    "open_files": (0, 1 << 20),
    "tool_calls": (0, 2**31 - 1),
    "payload_bytes": (1, 512 * MIB),
}


class _Unset:
    """Marks a field that was left out. It reads as its number, and keeps the mark through `dataclasses.replace`."""


class _UnsetInt(int, _Unset):
    pass


class _UnsetFloat(float, _Unset):
    pass


@dataclass(frozen=True, kw_only=True, eq=False)
class Limits:
    """What one run may use. A field that is left out is inherited: from the run, to the sandbox, to the guest.

    So leaving a field out is not the same as giving its default, and two such Limits are not equal.
    """

    timeout: float | None = _UnsetFloat(30)
    fuel: int = _UnsetInt(500_000_000_000)
    memory_bytes: int = _UnsetInt(256 * MIB)
    output_bytes: int = _UnsetInt(MIB)
    file_bytes: int = _UnsetInt(64 * MIB)
    open_files: int = _UnsetInt(256)
    tool_calls: int = _UnsetInt(1000)
    payload_bytes: int = _UnsetInt(16 * MIB)

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            # Another field's default is a number like any other.
            if isinstance(value, _UnsetInt | _UnsetFloat) and value != getattr(Limits, name):
                object.__setattr__(self, name, value + 0)
        check_duration("timeout", self.timeout)
        for name, (lowest, highest) in _RANGES.items():
            value = getattr(self, name)
            if isinstance(value, float) and value.is_integer():
                object.__setattr__(self, name, value := int(value))
            if isinstance(value, bool) or not isinstance(value, int) or not lowest <= value <= highest:
                raise UsageError(f"{name} must be a whole number from {lowest:,} to {highest:,}, not {value!r}")

    def __eq__(self, other: object) -> bool:
        return self._meaning() == other._meaning() if isinstance(other, Limits) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._meaning())

    def _meaning(self) -> tuple[tuple[object, bool], ...]:
        return tuple((value, isinstance(value, _Unset)) for _, value in sorted(vars(self).items()))


def check_duration(name: str, value: object) -> None:
    if value is not None and (isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < 1e12):
        raise UsageError(f"{name} must be a positive number or None, not {value!r}")


def require_count(name: str, value: object, lowest: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or value < lowest:
        raise UsageError(f"{name} must be a whole number from {lowest}, not {value!r}")


def inherit(own: Limits | None, outer: Limits) -> Limits:
    if own is None:
        return outer
    if not isinstance(own, Limits):
        raise UsageError(f"limits must be a Limits, not {type(own).__name__}")
    return replace(outer, **chosen(own))


def chosen(limits: Limits) -> dict[str, Any]:
    return {name: value for name, value in vars(limits).items() if not isinstance(value, _Unset)}


def capped(own: Limits | None, caps: Limits) -> Limits:
    return tighter(inherit(own, caps), caps)


def for_request(own: Limits | None, timeout_ms: float | None, outer: Limits) -> Limits:
    limits = inherit(own, outer)
    if timeout_ms is not None and (limits.timeout is None or timeout_ms / 1000 < limits.timeout):
        return replace(limits, timeout=timeout_ms / 1000)
    return limits


def tighter(first: Limits, second: Limits) -> Limits:
    pairs = {name: (value, getattr(second, name)) for name, value in vars(first).items()}
    lowest: dict[str, Any] = {
        name: min((n + 0 for n in pair if n is not None), default=None) for name, pair in pairs.items()
    }
    return Limits(**lowest)


def looser(first: Limits, second: Limits) -> Limits:
    """With the higher of each size and count."""
    higher = {name: getattr(second, name) for name in _RANGES if getattr(second, name) > getattr(first, name)}
    return replace(first, **higher) if higher else first


def size_text(size: int) -> str:
    return f"{size // MIB} MiB" if size and not size % MIB else f"{size:,} bytes"


DEFAULTS = Limits()
