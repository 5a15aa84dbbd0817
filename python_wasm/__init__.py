"""The Python guest: what runs inside the sandbox, how it is built, and where its files are. Internal."""

from .build import BuildError
from .locate import GuestFiles, guest_files

__all__ = ["BuildError", "GuestFiles", "guest_files"]
