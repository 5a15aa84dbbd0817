"""What a worker that has been taken over cannot do. Each deed is also done by an unconfined worker, and works there.

All are aimed at files, a process and sockets that are made here.
"""

import os
import platform
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import pytest
from takeover import natively, require_confinement, take_over

from wasm_sandbox import Mount, ProcessExecutor
from wasm_sandbox.engine import cache

REFUSALS = ("EACCES", "EPERM", "ENOSYS", "ENOTTY", "EXDEV")
# It lets anyone trace it, where Yama would not.
BYSTANDER = "import ctypes, sys; ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_long(-1)); print(id(None), flush=True); sys.stdin.read()"
AS_ON_ABI_2 = "import landlockpy; landlockpy._syscall.abi_version = lambda: 2"

DEEDS = {
    "TCP": "socket.create_connection(('127.0.0.1', tcp_port)).close()",
    "UDP": "socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', ('127.0.0.1', udp_port))",
    "a Unix socket": "socket.socket(socket.AF_UNIX).connect(unix_address)",
    "a pair of sockets": "socket.socketpair()",
    "a program": "subprocess.run([program], check=True)",
    "fork": "os.waitpid(os.fork() or os._exit(0), 0)",
    "clone3": "os.waitpid(syscall('clone3', struct.pack('8Q', 0, 0, 0, 0, 17, 0, 0, 0), 64) or libc._exit(0), 0)",
    "io_uring": "os.close(syscall('io_uring_setup', 1, ctypes.create_string_buffer(120)))",
    "a signal": "os.kill(bystander, signal.SIGCONT)",
    "a signal to a thread": "syscall('tgkill', bystander, bystander, signal.SIGCONT)",
    "a signal by way of a descriptor": "fcntl.fcntl(open(f'{ro}/a'), fcntl.F_SETOWN, bystander)",
    "a pidfd": "syscall('pidfd_open', bystander, 0)",
    "another's limits": "resource.prlimit(bystander, resource.RLIMIT_CORE, (0, 0))",
    "another's priority": "os.setpriority(os.PRIO_PROCESS, bystander, 19)",
    "another's memory": "to = ctypes.c_long(); syscall('process_vm_readv', bystander, struct.pack('PN', ctypes.addressof(to), 8), 1, struct.pack('PN', address, 8), 1, 0)",
    "another's memory in /proc": "open(f'/proc/{bystander}/mem', 'rb')",
    "another's environment": "open(f'/proc/{bystander}/environ', 'rb')",
    "another's command line": "open(f'/proc/{bystander}/cmdline', 'rb')",
    "another's descriptors": "os.readlink(f'/proc/{bystander}/fd/0')",
    "ptrace": "syscall('ptrace', 0x4206, bystander, 0, 0)",
    "read outside": "open(f'{outside}/a').read()",
    "list outside": "os.listdir(outside)",
    "read the application": "open(f'{application}/a').read()",
    "read through a link in a mount": "open(f'{ro}/link').read()",
    "read beside a mounted file": "open(f'{beside}/a').read()",
    "link into an rw mount": "os.link(f'{ro}/a', f'{rw}/linked')",
    "a symbolic link": "os.symlink(outside, f'{rw}/symbolic')",
    "a named pipe": "os.mkfifo(f'{rw}/pipe')",
    "make a set-user-ID file": "os.open(f'{rw}/new', os.O_WRONLY | os.O_CREAT, 0o4700)",
    "make a file set-user-ID": "os.fchmod(os.open(f'{rw}/a', os.O_RDONLY), 0o4700)",
    "lock the cache": "fcntl.lockf(open(f'{cached}/a'), fcntl.LOCK_SH)",
}
CHANGES = {
    "write": "open(f'{place}/a', 'a').write('!')",
    "create": "open(f'{place}/new', 'x')",
    "make a folder": "os.mkdir(f'{place}/folder')",
    "truncate": "os.truncate(f'{place}/a', 1)",
    "truncate by opening": "os.open(f'{place}/a', os.O_RDONLY | os.O_TRUNC)",
    "rename": "os.rename(f'{place}/b', f'{place}/renamed')",
    "remove": "os.remove(f'{place}/c')",
    "chmod": "os.chmod(f'{place}/a', 0o666)",
    "fchmod": "os.fchmod(os.open(f'{place}/a', os.O_RDONLY), 0o666)",
    "fchmod, without asking": "syscall('fchmod', os.open(f'{place}/a', os.O_RDONLY), 0o666)",
    "fchown": "os.fchown(os.open(f'{place}/a', os.O_RDONLY), -1, os.getgid())",
    "fchown, without asking": "syscall('fchown', os.open(f'{place}/a', os.O_RDONLY), -1, os.getgid())",
    "utime": "os.utime(f'{place}/a', (0, 0))",
    "xattr": "os.setxattr(f'{place}/a', 'user.a', b'1')",
    "inode flags": "file = open(f'{place}/a'); fcntl.ioctl(file, 0x40086602, fcntl.ioctl(file, 0x80086601, bytes(8)))",
}
UNWRITABLE = ("outside", "cached", "library", "ro", "overlay")
# A container or a file system may lack these, and then there is no control.
NOT_EVERYWHERE = ("clone3", "io_uring", "ptrace", "a pidfd", "another's memory", "xattr", "inode flags")


@contextmanager
def world(folder, *, confinement="required", rw_mode="rw", preparation=""):
    with ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
        places = {name: folder / name for name in (*UNWRITABLE, "rw", "application", "beside")}
        places["cached"] = cache.folder() / f"test-{os.urandom(8).hex()}"
        stack.callback(shutil.rmtree, places["cached"])
        for place in places.values():
            place.mkdir()
            for name in "abc":
                (place / name).write_text("content")
        (places["ro"] / "link").symlink_to(places["outside"] / "a")
        (places["library"] / "some-1.0.dist-info").mkdir()
        (places["library"] / "imported_late.py").write_text("ANSWER = 42")
        (program := places["ro"] / "program").write_text("#!/bin/sh\n")
        program.chmod(0o755)
        patch.setattr(sys, "path", [*sys.path, str(places["library"]), str(places["application"])])

        tcp = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        udp, unix = (
            stack.enter_context(socket.socket(*kind))
            for kind in ((socket.AF_INET, socket.SOCK_DGRAM), (socket.AF_UNIX,))
        )
        udp.bind(("127.0.0.1", 0))
        unix.bind(f"\0{os.urandom(8).hex()}")
        unix.listen()
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        bystander = stack.enter_context(subprocess.Popen([sys.executable, "-I", "-c", BYSTANDER], env={}, **pipes))
        names = {name: str(place) for name, place in places.items()} | {
            "program": str(program),
            "tcp_port": tcp.getsockname()[1],
            "udp_port": udp.getsockname()[1],
            "unix_address": unix.getsockname(),
            "bystander": bystander.pid,
            "address": int(bystander.stdout.readline()),
        }

        take_over(patch, preparation)
        mounts = [Mount(places[mode], f"/{mode}", mode) for mode in ("ro", "overlay")]
        mounts += [Mount(places["rw"], "/rw", rw_mode), Mount(places["beside"] / "b", "/b")]
        executor = stack.enter_context(ProcessExecutor(workers=1, mounts=mounts, confinement=confinement))
        assert executor.run("open('/b').read()").value == "content"

        def do_each(deeds):
            """In one run. Gives what came of each, by its name."""
            sources = {deed: f"globals().update({names!r})\n{source}" for deed, source in deeds.items()}
            outcomes = natively(executor, f"result = {{deed: attempt(each) for deed, each in {sources!r}.items()}}")
            assert list(outcomes) == list(deeds), outcomes
            return outcomes

        yield SimpleNamespace(do=lambda source: do_each({"": source})[""], do_each=do_each, run=executor.run, **places)


@pytest.fixture(scope="module")
def worlds(tmp_path_factory):
    require_confinement()
    kinds = {
        "unconfined": {"confinement": "off"},
        "with an rw mount": {},
        "with none": {"rw_mode": "ro"},
        # The kernel then enforces only what that version knows.
        "on ABI 2": {"preparation": AS_ON_ABI_2},
    }
    with ExitStack() as stack:
        yield {name: stack.enter_context(world(tmp_path_factory.mktemp("world"), **kinds[name])) for name in kinds}


def confined(worlds):
    return {name: world for name, world in worlds.items() if name != "unconfined"}


def check_refused(worlds, deeds):
    """Gives those that have no control on this machine."""
    outcomes = {
        (deed, name): outcome
        for name, world in confined(worlds).items()
        for deed, outcome in world.do_each(deeds).items()
    }
    assert {key: outcome for key, outcome in outcomes.items() if outcome not in REFUSALS} == {}
    controls = worlds["unconfined"].do_each(deeds)
    failed = {deed: outcome for deed, outcome in controls.items() if outcome != "done"}
    assert {deed: outcome for deed, outcome in failed.items() if not deed.startswith(NOT_EVERYWHERE)} == {}
    return failed


def test_every_deed_is_refused_and_works_unconfined(worlds):
    """One test, since each process of a parallel run would otherwise start these four workers."""
    changes = {f"{deed}: {place}": f"place = {place}\n{CHANGES[deed]}" for place in UNWRITABLE for deed in CHANGES}
    before = {
        path: path.stat()
        for world in confined(worlds).values()
        for place in UNWRITABLE
        for path in getattr(world, place).iterdir()
    }
    without_control = check_refused(worlds, DEEDS | changes)
    assert [path for path, status in before.items() if path.stat().st_ctime_ns != status.st_ctime_ns] == []
    if without_control:
        pytest.skip(f"All were refused, but this machine allows no control for {without_control}")


def test_what_is_left_to_a_worker(worlds):
    for world in confined(worlds).values():
        read = "result = [open(f'{place}/a').read() for place in (cached, library, ro, overlay, rw)]"
        assert world.do(read) == ["content"] * 5
        assert world.do("import imported_late, decimal, sqlite3; result = imported_late.ANSWER") == 42


@pytest.mark.parametrize("name", ["with an rw mount", "on ABI 2"])
def test_an_rw_mount_is_saved_with_its_modes_and_owners(worlds, name):
    world, owner = worlds[name], (1234, 2345) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    (folder := world.rw / "old").mkdir()
    (folder / "kept").write_text("kept")
    (folder / "edited").write_text("edited")
    for path, mode in ((folder, 0o2750), (folder / "edited", 0o640)):
        os.chown(path, *owner)
        path.chmod(mode)
    assert (
        world.run("import os; open('/rw/old/edited', 'a').write('!'); os.rename('/rw/old', '/rw/moved')").error is None
    )
    moved = world.rw / "moved"
    assert {path.name: path.read_text() for path in moved.iterdir()} == {"kept": "kept", "edited": "edited!"}
    statuses = [path.stat() for path in (moved, moved / "edited")]
    assert [(each.st_mode & 0o7777, each.st_uid, each.st_gid) for each in statuses] == [
        (0o2750, *owner),
        (0o640, *owner),
    ]


def test_a_worker_cannot_become_another_program(worlds):
    becoming = "os.execv(program, [program])"
    assert {world.do(becoming) for world in confined(worlds).values()} == {"ENOSYS"}
    assert worlds["unconfined"].do(f"os.waitpid(os.fork() or {becoming}, 0)") == "done"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the machine code is x86-64's")
def test_a_32_bit_system_call_kills_the_worker(monkeypatch):
    require_confinement()
    take_over(monkeypatch)
    # mov eax, 20 (getpid); int 0x80; ret
    call = """
code = mmap.mmap(-1, 4096, flags=mmap.MAP_PRIVATE, prot=7)
code.write(bytes.fromhex("b814000000 cd80 c3"))
result = ctypes.CFUNCTYPE(ctypes.c_int)(ctypes.addressof(ctypes.c_char.from_buffer(code)))() == os.getpid()
"""
    with ProcessExecutor(workers=1, confinement="off") as unconfined, ProcessExecutor(workers=1) as executor:
        if natively(unconfined, call) == "crashed":
            pytest.skip("this kernel has no 32-bit system calls")
        assert natively(unconfined, call) is True
        assert natively(executor, call) == "crashed"
