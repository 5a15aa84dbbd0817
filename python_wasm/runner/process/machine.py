"""The one user, the one group, the one process and the one disk that a program can ask about."""

from __future__ import annotations

import errno
import os
import pathlib
import shutil
import sys
import time
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple, NoReturn

from .host_calls import ask, failure, provide

USER, HOME = "sandbox", "/work"
_BLOCK_BYTES = 4096


class User(NamedTuple):
    pw_name: str
    pw_passwd: str
    pw_uid: int
    pw_gid: int
    pw_gecos: str
    pw_dir: str
    pw_shell: str


class Group(NamedTuple):
    gr_name: str
    gr_passwd: str
    gr_gid: int
    gr_mem: list[str]


class Usage(NamedTuple):
    total: int
    used: int
    free: int


def disk_usage(path: Any) -> Usage:
    """Every folder that can be written to shares the one quota."""
    os.stat(path)
    total, used = map(int, ask("usage").split())
    return Usage(total, used, max(total - used, 0))


def statvfs(path: Any) -> os.statvfs_result:
    total, _, free = (size // _BLOCK_BYTES for size in disk_usage(path))
    return os.statvfs_result((_BLOCK_BYTES, _BLOCK_BYTES, total, free, free, 0, 0, 0, 0, 255), {"f_fsid": 1})


def get_terminal_size(fd: int = 1, /) -> NoReturn:
    """Programs catch this error, which is the one for output that goes to a pipe."""
    os.fstat(fd)
    raise failure(errno.ENOTTY)


def _of_this_process(answer: Callable[[], object]) -> Callable[[int], object]:
    def call(pid: int, /) -> object:
        if pid not in (0, os.getpid()):
            raise failure(errno.ESRCH)
        return answer()

    return call


def _finder(entry: object, own_key: object) -> Callable[[object], object]:
    def find(key: object, /) -> object:
        if key != own_key:
            raise KeyError(f"not found: {key!r}")
        return entry

    return find


def _owner(path: pathlib.Path, *, follow_symlinks: bool = True) -> str:
    path.stat(follow_symlinks=follow_symlinks)
    return USER


def _add_module(name: str, **members: object) -> None:
    module = sys.modules[name] = ModuleType(name)
    vars(module).update(members, __spec__=type(sys.__spec__)(name, None))


def install() -> None:
    os.environ.update(HOME=HOME, TMPDIR="/tmp", USER=USER)
    # Files show user and group 0 as their owner, and programs check that what they made is theirs.
    provide(getuid=lambda: 0, geteuid=lambda: 0, getgid=lambda: 0, getegid=lambda: 0, getgroups=lambda: [0])
    provide(getresuid=lambda: (0, 0, 0), getresgid=lambda: (0, 0, 0), getpgrp=lambda: os.getpid())
    provide(getpgid=_of_this_process(os.getpid), getsid=_of_this_process(os.getpid))
    provide(sched_getaffinity=_of_this_process(lambda: {0}), get_terminal_size=get_terminal_size, sync=lambda: None)
    provide(getppid=lambda: 1, getlogin=lambda: USER, statvfs=statvfs, fstatvfs=lambda fd: statvfs(fd))
    # libc gives these in the wrong unit.
    provide(times=lambda: os.times_result((time.process_time(), 0.0, 0.0, 0.0, time.monotonic())))
    vars(shutil)["disk_usage"] = disk_usage
    shutil.__all__.append("disk_usage")
    # pathlib looked for `pwd` and `grp` when it was imported.
    for name in ("owner", "group"):
        setattr(pathlib.Path, name, _owner)
    user, group = User(USER, "x", 0, 0, "", HOME, ""), Group(USER, "x", 0, [])
    _add_module(
        "pwd", struct_passwd=User, getpwuid=_finder(user, 0), getpwnam=_finder(user, USER), getpwall=lambda: [user]
    )
    _add_module(
        "grp", struct_group=Group, getgrgid=_finder(group, 0), getgrnam=_finder(group, USER), getgrall=lambda: [group]
    )
