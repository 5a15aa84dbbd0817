"""The mounts of one run."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack

from .control import Control, Stopped
from .endings import Ending, interrupted
from .errors import UsageError
from .limits import Limits
from .mount import Mount
from .system.commit import Commit
from .system.host_folder import HostFolder
from .system.outside import Outside
from .system.system import System


class Mounted:
    def __init__(self, mounts: Mapping[str, Mount], system: System, outside: Outside) -> None:
        self._tree = system.state.tree
        self._writable: dict[str, HostFolder] = {}
        for path, mount in sorted(mounts.items()):
            try:
                folder = HostFolder(str(mount.host_path), outside.witness, writable=mount.mode == "rw")
                system.layers[path] = folder
                self._tree.mount(path, folder.top, read_only=mount.mode == "ro")
            except OSError as error:
                raise UsageError(f"Cannot mount {mount.host_path} at {path}: {error.strerror}") from None
            if mount.mode == "rw":
                self._writable[path] = folder

    def settle(self, ending: Ending, control: Control, limits: Limits) -> Ending:
        """Writes to the host if the run ended well."""
        if ending.status != "ok" or not self._writable:
            return ending
        outcome = "none was"
        try:
            with ExitStack() as clean_up:
                commits = [
                    Commit(self._tree, path, folder, clean_up, control.check) for path, folder in self._writable.items()
                ]
                outcome = "only some were"
                for commit in commits:
                    commit.apply()
        except Stopped as stop:
            return interrupted(stop, limits, memory_is_full=False)
        except OSError as error:
            return Ending(
                "error", f"The code ran, but of its changes to mounted files {outcome} saved: {error.strerror}", 1
            )
        return ending
