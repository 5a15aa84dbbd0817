"""The system calls that a confined worker may make. Any other fails as if the kernel did not have it.

That error lets a C library fall back from a new call to an old one, as from `clone3`, whose flags no filter can read.
"""

from __future__ import annotations

import errno
import fcntl
import os
import stat
import termios
from contextlib import suppress

from seccompy import Action, ArgCmp, CmpOp, Filter, syscall_nr

_MEMORY = "brk mmap mremap munmap mprotect madvise membarrier memfd_create"
_THREADS = "futex set_robust_list rseq sched_yield sched_getaffinity gettid getpid exit exit_group"
_OWN_SIGNALS = "rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack restart_syscall"
_TIME = "clock_gettime clock_getres clock_nanosleep nanosleep gettimeofday time getrusage"
_FACTS = "getrandom getuid geteuid getgid getegid getcwd getcpu uname sysinfo"
_WAITING = "epoll_ctl epoll_wait epoll_pwait epoll_pwait2 poll ppoll select pselect6"
# The only sockets are those that it has already, which are connected for good.
_DESCRIPTORS = "read readv pread64 write writev pwrite64 lseek ftruncate fsync fdatasync close sendto recvfrom"
_LOOKING = "stat lstat fstat newfstatat statx access faccessat faccessat2 readlink readlinkat getdents64"
_ALWAYS = " ".join([_MEMORY, _THREADS, _OWN_SIGNALS, _TIME, _FACTS, _WAITING, _DESCRIPTORS, _LOOKING])
# Only with an `rw` mount, to which Landlock holds them. `sendmsg` is for `permissions.py`.
_SAVING = "mkdir mkdirat rmdir unlink unlinkat rename renameat link linkat flock sendmsg"

# wasmtime seals the memory of a module that is not in the cache. A Python built for old systems lacks the name.
_F_ADD_SEALS = 1033
# Not F_SETOWN, which has signals sent to any process, nor the locks and leases, which hold other processes up.
_FCNTL_COMMANDS = (fcntl.F_GETFD, fcntl.F_SETFD, fcntl.F_GETFL, fcntl.F_SETFL, fcntl.F_DUPFD_CLOEXEC, _F_ADD_SEALS)
_IOCTL_REQUESTS = (termios.FIONBIO, termios.FIOCLEX, termios.FIONCLEX)
_CLONE_THREAD, _CLONE_PIDFD, _CLONE_NEW_NAMESPACES = 0x10000, 0x1000, 0x7E020000
_RENAME_WHITEOUT = 4
_PR_SET_NAME = 15


def allow_list(*, may_save: bool) -> Filter:
    """For this process. A call through the 32-bit interface kills it, and x32's numbers are not listed."""
    rules = Filter(Action.ERRNO | errno.ENOSYS)
    for name in _on_this_processor(f"{_ALWAYS} {_SAVING}" if may_save else _ALWAYS):
        rules.allow(name)
    if may_save:
        rules.allow("renameat2", args=[_lacks(4, _RENAME_WHITEOUT)])
    for name in _on_this_processor("open openat"):
        _limit_opening(rules, name, may_save=may_save)
    rules.allow("clone", args=[_has(0, _CLONE_THREAD), _lacks(0, _CLONE_PIDFD | _CLONE_NEW_NAMESPACES)])
    # On itself alone. An instance is rewound with `process_vm_readv`.
    for name in ("kill", "tgkill", "process_vm_readv"):
        rules.allow(name, args=[_is(0, os.getpid())])
    rules.allow("prlimit64", args=[_is(0, 0)])
    rules.allow("prctl", args=[_is(0, _PR_SET_NAME)])
    for command in _FCNTL_COMMANDS:
        rules.allow("fcntl", args=[_is(1, command)])
    for request in _IOCTL_REQUESTS:
        rules.allow("ioctl", args=[_is(1, request)])
    rules.errno("ioctl", errno.ENOTTY)
    return rules


def _limit_opening(rules: Filter, name: str, *, may_save: bool) -> None:
    flags = 1 if name == "open" else 2
    mode = flags + 1
    rules.allow(name, args=[_lacks(flags, os.O_ACCMODE | os.O_CREAT | os.O_TRUNC)])
    if may_save:
        # Before its ABI 3, Landlock lets O_TRUNC empty a file that is opened only to be read.
        for access in (os.O_WRONLY, os.O_RDWR):
            for_writing = ArgCmp(flags, CmpOp.MASKED_EQ, access, os.O_ACCMODE)
            rules.allow(name, args=[for_writing, _lacks(mode, stat.S_ISUID | stat.S_ISGID)])
    rules.errno(name, errno.EACCES)


def _on_this_processor(names: str) -> list[str]:
    """aarch64 lacks the older calls, such as `open`."""
    found = []
    for name in names.split():
        with suppress(ValueError):
            syscall_nr(name)
            found.append(name)
    return found


def _is(argument: int, value: int) -> ArgCmp:
    """The kernel reads only the lower half of an `int`."""
    return ArgCmp(argument, CmpOp.MASKED_EQ, value, 0xFFFFFFFF)


def _has(argument: int, bits: int) -> ArgCmp:
    return ArgCmp(argument, CmpOp.MASKED_EQ, bits, bits)


def _lacks(argument: int, bits: int) -> ArgCmp:
    return ArgCmp(argument, CmpOp.MASKED_EQ, 0, bits)
