"""Saves a run's changes to its `rw` mounts, within the run's time, and says so if not all of them were saved."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from time import monotonic

from .._util.deadline import Deadline, Stopped
from ..guests.outcome import Outcome, interrupted
from ..limits import Limits
from ..system.commit import Commit
from ..system.host_folder import HostFolder
from ..system.leftovers import remove_leftovers
from ..system.tree import Tree

# Stopping in the middle of landing leaves a mount half written, so landing may go on for a while after the run is
# stopped. All of these count from that moment, and end before a ProcessExecutor gives its worker up.
PLANNED_LANDING_SECONDS = 0.5
LANDING_SECONDS = 1.5
CLEAN_UP_SECONDS = 1.75
# What one run spends on the leftovers of others. Later runs do the rest.
_SWEEP_SECONDS = 2.0


class _Overtime:
    """Lets work go on for some seconds after its run was stopped."""

    def __init__(self, deadline: Deadline) -> None:
        self._deadline = deadline
        self._stopped_at: float | None = None

    def check(self, seconds: float) -> None:
        try:
            self._deadline.check()
        except Stopped:
            self._stopped_at = self._stopped_at or monotonic()
            if monotonic() - self._stopped_at >= seconds:
                raise


def sweep(folders: Collection[HostFolder], deadline: Deadline) -> None:
    """Removes what killed processes left. That is not this run's doing, so its clock stands still."""
    if not folders:
        return
    own = Deadline()
    own.start_clock(_SWEEP_SECONDS)

    def check() -> None:
        deadline.check()
        own.check()

    with suppress(Stopped):
        deadline.check()
        with deadline.suspended():
            for folder in folders:
                remove_leftovers(folder, folder.folders_with_staging, check)


def write_back(
    tree: Tree, folders: Mapping[str, HostFolder], deadline: Deadline, limits: Limits
) -> dict[str, Commit] | Outcome:
    """Gives each mount's commit if all were saved, and otherwise the outcome that says what was."""
    overtime, saved = _Overtime(deadline), "none was"
    try:
        with ExitStack() as clean_up:
            check_clean_up = partial(overtime.check, CLEAN_UP_SECONDS)
            commits = {
                path: Commit(tree, path, folder, clean_up, deadline.check, check_clean_up)
                for path, folder in folders.items()
            }
            if seconds := sum(commit.landing_seconds for commit in commits.values()):
                deadline.check()
                if seconds > deadline.seconds_left + PLANNED_LANDING_SECONDS:
                    raise Stopped("timeout")
            saved = "only some were"
            for commit in commits.values():
                commit.apply(partial(overtime.check, LANDING_SECONDS))
    except Stopped as stop:
        if stop.reason == "cancelled":
            reason = "the run was cancelled"
        else:
            reason = f"that did not fit in the time limit of {limits.timeout:g} s. Change fewer files in one run"
        return interrupted(stop, limits, memory_is_full=False)._replace(error=_not_saved(saved, reason))
    except OSError as error:
        return Outcome("error", _not_saved(saved, error.strerror or str(error)), 1, can_continue=False)
    return commits


def _not_saved(saved: str, reason: str) -> str:
    return f"The code ran, but of its changes to mounted files {saved} saved: {reason}"
