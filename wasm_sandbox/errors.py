"""What the code does comes back as a result. These are for everything else.

SandboxError
├── UsageError   the caller passed something that cannot work; also a ValueError
├── ClosedError  a sandbox or session was used after close()
├── LoadError    saved data is damaged, too large, not verified, or for another user or build
├── SetupError   the guest or the engine cannot be made ready on this machine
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


class ToolError(SandboxError):
    """Raise it in a tool to send its message to the code. Any other exception sends only its type."""
