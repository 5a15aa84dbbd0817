"""How a run ended, in words that let a model repair its code."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from python_wasm.runner.protocol import MAX_PREVIEW_CHARACTERS, shorten

from .._util.deadline import Stopped
from .._util.logs import logger
from ..engine.faults import GuestExit, GuestFault, GuestOutOfMemory, Trapped
from ..limits import Limits, size_text
from ..system.bounds import TooManyHandles
from ..system.host_io import Diverged, Overslept
from .exceptions import ExceptionInfo
from .tool_calls import Pause

if TYPE_CHECKING:
    from ..system.quota import Quota

Status = Literal["ok", "error", "timeout", "out_of_fuel", "out_of_memory", "crashed", "cancelled", "rejected", "paused"]
_QUOTA_ERRORS = "No space left on device|No file descriptors|Too many open files"


class Outcome(NamedTuple):
    status: Status
    error: str | None = None
    exit_code: int | None = None
    value: Any = None
    text: str | None = None
    explicit: bool = False
    # False if a session cannot go on from here, although the status says so.
    can_continue: bool = True
    exception: ExceptionInfo | None = None
    # Whether the value is only a preview.
    is_cut: bool = False
    # A frame or a series, as a table.
    preview: str | None = None


CANCELLED = Outcome("cancelled", "The run was cancelled")


def out_of_memory(limits: Limits, traceback: str = "MemoryError") -> Outcome:
    advice = "Work on smaller pieces at a time, and keep less in variables"
    return Outcome("out_of_memory", f"{traceback}\nThe memory limit is {size_text(limits.memory_bytes)}. {advice}")


def previewed(text: str) -> Outcome:
    shown = f"{shorten(text, MAX_PREVIEW_CHARACTERS)}\n[This is a preview, cut because the value is too large to send]"
    return Outcome("ok", None, 0, shown, shown, is_cut=True)


def interrupted(cause: Exception, limits: Limits, *, memory_is_full: bool) -> Outcome:
    match cause:
        case Stopped(reason="cancelled"):
            return CANCELLED
        case Stopped():
            advice = "Look for an endless loop or a long wait, or do less in one run"
            return Outcome("timeout", f"The run was stopped at its time limit of {limits.timeout:g} s. {advice}")
        case Pause():
            return Outcome("paused", "The run is paused, because tool calls need approval")
        case Diverged():
            advice = "Its mounts, limits, packages and preload must be as they were"
            return Outcome("crashed", f"The run cannot be replayed: {cause}. {advice}")
        case Trapped(kind="out_of_fuel") | Overslept():
            advice = "Look for an endless loop, or use a faster algorithm"
            return Outcome("out_of_fuel", f"The run used up its fuel limit of {limits.fuel:,} instructions. {advice}")
        case GuestOutOfMemory():
            return out_of_memory(limits)
        case Trapped(kind="unreachable") | GuestFault(args=("it ended without a result",)) if memory_is_full:
            # Some of the guest's C and Rust code aborts when an allocation fails.
            return out_of_memory(limits)
        case GuestExit(code=0):
            return Outcome("ok", exit_code=0, can_continue=False)
        case GuestExit():
            return Outcome("error", "The code exited with a status other than 0", cause.code, can_continue=False)
        case Trapped(kind="stack_overflow"):
            return Outcome("crashed", "The interpreter ran out of stack. Use loops, and nest data less deeply")
        case Trapped():
            return Outcome("crashed", f"The interpreter crashed ({cause.kind}). Try another way")
        case GuestFault():
            return Outcome("crashed", f"The interpreter was stopped, because {cause}")
        case TooManyHandles():
            return Outcome("crashed", "The interpreter was stopped, because it held too many handles")
    logger().error("The host failed while serving a guest", exc_info=cause)
    return Outcome("crashed", f"The sandbox failed with {type(cause).__name__}")


def with_quota_note(outcome: Outcome, quota: Quota) -> Outcome:
    """An OSError names no limit."""
    if outcome.status != "error" or quota.reached is None or not re.search(_QUOTA_ERRORS, outcome.error or ""):
        return outcome
    note = {
        "file_bytes": f"Files are limited to {size_text(quota.file_bytes)} in all. Write less, or remove some first",
        "entries": f"The limit is {quota.entries:,} files and folders. Make fewer, or remove some first",
        "open_files": f"The limit is {quota.open_files} open files. Close each one when you are done with it",
    }[quota.reached]
    return outcome._replace(error=f"{outcome.error}\n{note}")
