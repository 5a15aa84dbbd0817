"""What the code does comes back as a result. These are for everything else.

SandboxError
├── UsageError   the caller passed something that cannot work; also a ValueError
├── ClosedError  a sandbox or session was used after close()
├── LoadError    saved data is damaged, too large, not verified, or for another user or build
├── SetupError   the guest or the engine cannot be made ready on this machine
├── StoreError   a session store is full, locked, gone or damaged, or the session is busy or was deleted
└── ToolError    raised by a tool, or by Toolbox.call, with a message that is meant for the model
"""


class SandboxError(Exception):
    """The base of this library's exceptions."""


class UsageError(SandboxError, ValueError):
    """The caller passed something that cannot work: a bad limit, a clash of names, an input with no JSON form."""


class ClosedError(SandboxError):
    """It was used after `close()`."""


class LoadError(SandboxError):
    """Saved data is damaged, too large, not verified, or for another user or build."""


class SetupError(SandboxError):
    """The guest or the engine cannot be made ready on this machine."""


class StoreError(SandboxError):
    """A session store is full, locked, gone or damaged, or the session is busy or was deleted."""


class OverQuota(StoreError):
    """The user's sessions would take more of the store than they may."""


class SessionBusy(StoreError):
    """Another holder has the session, or has taken it over."""


class NoSuchSession(StoreError):
    """It was never started, was deleted, or has expired."""


class SessionPaused(UsageError):
    """It takes no run or change until the one that waits for approval is resumed or dropped."""


class NoSuchFile(UsageError, FileNotFoundError):
    """A session has no file of that name."""


class ToolError(SandboxError):
    """Raise it in a tool to send its message to the code. Any other exception sends only its type."""


class CallPaused(ToolError):
    """A tool with `may_pause` raises it to wait for a decision. Where the run cannot pause, it is a ToolError."""
