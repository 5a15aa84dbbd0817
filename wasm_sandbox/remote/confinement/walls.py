"""Binds the calling thread, and all that it starts later, for good. Each function raises OSError if it cannot."""

from __future__ import annotations

import ctypes
import os
import struct
from collections.abc import Iterable
from contextlib import suppress

import landlockpy
import seccompy
from landlockpy import AccessFS, Ruleset, Scope

from ..protocol.grant import Grant
from .system_calls import allow_list

# Under ABI 1 no file can be renamed into another folder, so an `rw` mount could not be saved.
_LEAST_ABI = 2
_READ = AccessFS.READ_FILE | AccessFS.READ_DIR
_MAKE = AccessFS.MAKE_REG | AccessFS.MAKE_DIR | AccessFS.REFER
_CHANGE = AccessFS.WRITE_FILE | AccessFS.TRUNCATE | AccessFS.REMOVE_FILE | AccessFS.REMOVE_DIR
_RIGHTS = {"list": AccessFS.READ_DIR, "read": _READ, "write": _READ | _MAKE | _CHANGE}
# Of a worker's 512 descriptors.
_MOST_PINNED = 128
_CAPABILITY_VERSION = 0x20080522
# DAC_OVERRIDE, DAC_READ_SEARCH and FOWNER, by which root uses a mount that belongs to another user.
_KEPT_CAPABILITIES = 0b1110


def limit_files(readable: Iterable[str], grants: Iterable[Grant]) -> int:
    """Gives the version of Landlock's ABI."""
    if (abi := landlockpy.abi_version()) == 0:
        raise OSError("the kernel lacks it, has it turned off, or a container hides it")
    if abi < _LEAST_ABI:
        raise OSError(f"the kernel has ABI {abi}, and {_LEAST_ABI} (Linux 5.19) is needed")
    wanted = [(grant.path, _RIGHTS[grant.access]) for grant in grants] + [(path, _READ) for path in readable]
    pinned = 0
    with Ruleset(scoped=Scope.SIGNAL | Scope.ABSTRACT_UNIX_SOCKET) as rules:
        for path, rights in wanted:
            # What cannot be reached now stays out of reach.
            if not os.path.exists(path):
                continue
            with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                is_folder = os.path.isdir(path)
                if (is_folder and pinned < _MOST_PINNED) or path.startswith("/proc/self/"):
                    # /proc and some network file systems forget an inode that is not open, and its rule with it.
                    os.open(path, os.O_PATH)
                    pinned += 1
                rules.allow_path(path, rights if is_folder else rights & AccessFS.READ_FILE)
        rules.restrict()
    return abi


def prepare_seccomp() -> None:
    """Call it before `limit_files`: the library's first call runs `ldconfig`, to find the C library."""
    if not seccompy.supported():
        raise OSError("the kernel lacks it, or a container hides it")


def limit_system_calls(*, may_save: bool) -> None:
    rules = allow_list(may_save=may_save)
    _drop_capabilities()
    rules.load()


def _drop_capabilities() -> None:
    """Root could otherwise raise its limits again, learn physical addresses, and write a set-user-ID file."""
    libc = ctypes.CDLL(None, use_errno=True)
    header = ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITY_VERSION, 0))
    # The effective, permitted and inheritable sets, for the first 32 capabilities and for the rest.
    sets = (ctypes.c_uint32 * 6)()
    if libc.capget(header, sets) == 0:
        kept = (ctypes.c_uint32 * 6)(sets[0] & _KEPT_CAPABILITIES, sets[1] & _KEPT_CAPABILITIES)
        if not any(sets) or libc.capset(header, kept) == 0:
            return
    raise OSError(ctypes.get_errno(), "capabilities cannot be dropped")
