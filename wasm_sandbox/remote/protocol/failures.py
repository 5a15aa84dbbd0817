"""The library's exceptions by name, so that a caller gets the one that the far end raised."""

from __future__ import annotations

from ... import errors
from ...errors import SandboxError

NO_STORE = "The server keeps no sessions. Start it with: wasm-sandbox serve --store URL"
# With the HTTP status of each. A subclass comes before its base.
FAILURES: dict[str, tuple[type[SandboxError], int]] = {
    "no_such_file": (errors.NoSuchFile, 404),
    "no_such_session": (errors.NoSuchSession, 404),
    "busy": (errors.SessionBusy, 409),
    "over_quota": (errors.OverQuota, 413),
    "paused": (errors.SessionPaused, 400),
    "usage": (errors.UsageError, 400),
    "load": (errors.LoadError, 422),
    # Not 503, at which a proxy may send the request again.
    "store": (errors.StoreError, 500),
    "setup": (errors.SetupError, 500),
}


def name_of(error: SandboxError) -> str:
    return next((name for name, (kind, _) in FAILURES.items() if isinstance(error, kind)), "setup")


def failure_named(name: str, message: str) -> SandboxError:
    return FAILURES.get(name, FAILURES["setup"])[0](message)
