"""The process that programs expect: devices, copies of descriptors, pipes, a user, and streams that survive."""

import pytest

from wasm_sandbox import Limits, Mount, Sandbox

GUESTS = ["default", pytest.param("science", marks=pytest.mark.science)]
PRELUDE = """
import errno, io, os, shutil, stat, sys
def errno_of(action, *arguments):
    try: action(*arguments)
    except OSError as error: return errno.errorcode[error.errno]
"""
# Each program is given "3 4\n" as its input.
PRINTS = {
    "kin of getuid": (
        "print(os.getresuid(), os.getpgid(0) == os.getsid(0) == os.getpgrp(), errno_of(os.getpgid, 7), os.sched_getaffinity(0))",
        "(0, 0, 0) True ESRCH {0}\n",
    ),
    "no terminal": ("print(errno_of(os.get_terminal_size), shutil.get_terminal_size().columns)", "ENOTTY 80\n"),
    "fwalk": (
        "os.makedirs('a/b/c'); open('a/b/f', 'w').write('12')\n"
        "for options in {'top': 'a/b'}, {'top': 'b', 'topdown': False, 'dir_fd': os.open('a', os.O_RDONLY)}:\n"
        "    print([(top, [os.stat(name, dir_fd=fd).st_size for name in files]) for top, _, files, fd in os.fwalk(**options)])",
        "[('a/b', [2]), ('a/b/c', [])]\n[('b/c', []), ('b', [2])]\n",
    ),
    "time of access": (
        "open('a', 'w').close(); os.utime('a', (1, 2)); shutil.copy2('a', 'b'); print(os.stat('b')[7:9])",
        "(1, 2)\n",
    ),
    "null": ("print('no', file=open(os.devnull, 'w')); print(repr(open(os.devnull).read()))", "''\n"),
    "zero": ("print(open('/dev/zero', 'rb').read(3))", "b'\\x00\\x00\\x00'\n"),
    "kinds": (
        "print(stat.S_ISCHR(os.stat('/dev/null').st_mode), os.path.isfile('/dev/null'), sys.stdin.isatty())",
        "True False False\n",
    ),
    "stdin": ("print(open('/dev/stdin').read().split())", "['3', '4']\n"),
    "size of stdin": ("print(os.read(0, os.fstat(0).st_size))", "b'3 4\\n'\n"),
    "stdout in order": (
        "print('a', end='')\nwith open('/dev/stdout', 'a') as out: out.write('b')\nprint('c')",
        "abc\n",
    ),
    "unclosed device": ("out = open('/dev/stdout', 'w'); out.write('a')", "a"),
    "unclosed descriptor": ("out = open(1, 'w'); out.write('a')", "a"),
    "unflushed wrapper": ("out = io.TextIOWrapper(sys.stdout.buffer); out.write('a')", "a"),
    "buffering turned on": ("sys.stdout.reconfigure(write_through=False); print('a')", "a\n"),
    "dup": ("os.write(os.dup(1), b'a')", "a"),
    "shared position": (
        "a = os.open('f', os.O_RDWR | os.O_CREAT); b = os.dup(a); os.write(a, b'xy'); os.close(a)\n"
        "print(os.lseek(b, 0, 1), os.dup2(b, 200), os.write(200, b'z'), open('f').read())",
        "2 200 1 xyz\n",
    ),
    "print follows dup2": (
        "print('a', end=''); saved = os.dup(1)\nwith open('f', 'w') as file: os.dup2(file.fileno(), 1)\n"
        "print('b'); os.write(1, b'c'); os.dup2(saved, 1); os.close(saved); print(repr(open('f').read()))",
        "a'b\\nc'\n",
    ),
    "stderr into stdout": ("os.dup2(1, 2); print('a', file=sys.stderr)", "a\n"),
    "input follows dup2": ("open('f', 'w').write('x'); os.dup2(os.open('f', os.O_RDONLY), 0); print(input())", "x\n"),
    "bad copies": (
        "print(errno_of(os.dup, 99), errno_of(os.dup2, 99, 1), errno_of(os.dup2, 1, -1))",
        "EBADF " * 2 + "EBADF\n",
    ),
    "pipe": (
        "r, w = os.pipe(); os.write(w, b'abc'); print(os.read(r, 2), os.read(r, 9), errno_of(os.read, r, 1))\n"
        "os.close(w); print(os.read(r, 1))",
        "b'ab' b'c' EIO\nb''\n",
    ),
    "no seeking in a pipe": (
        "r, w = os.pipe(); print(errno_of(os.lseek, r, 0, 0), open(w, 'a').seekable(), open('/dev/stdin').seekable())",
        "ESPIPE False False\n",
    ),
    "failed pread": ("print({errno_of(os.pread, os.open('.', os.O_RDONLY), 9, 0) for _ in range(9)})", "{'EISDIR'}\n"),
    "broken pipe": ("r, w = os.pipe(); os.close(r); print(errno_of(os.write, w, b'a'))", "EPIPE\n"),
    "user": (
        "import getpass, pathlib, pwd\nprint(os.getuid() == os.stat('.').st_uid, os.getlogin(), getpass.getuser(),"
        " pwd.getpwuid(os.geteuid()).pw_dir, pathlib.Path().owner())",
        "True sandbox sandbox /work sandbox\n",
    ),
    "no access mode": (
        "lock = os.O_CREAT | os.O_EXCL; fd = os.open('lock', lock)\n"
        "print(errno_of(os.open, 'lock', lock), errno_of(os.write, fd, b'a'), os.listdir(os.open('.', os.O_DIRECTORY)))",
        "EEXIST EBADF ['lock']\n",
    ),
    "umask": ("print(os.umask(0o077), os.umask(0))", "18 63\n"),
    "access": (
        "open('f', 'w').close(); print(os.access('f', os.X_OK), os.access('/', os.W_OK))\n"
        "os.chmod('f', 0o700); print(os.access('f', os.X_OK))",
        "False False\nTrue\n",
    ),
    "one long read": (
        "open('f', 'wb').write(bytes(3_000_000)); fd = os.open('f', os.O_RDONLY)\n"
        "print(len(os.read(fd, 4_000_000)), len(os.pread(fd, 2_500_000, 1)), os.pread(fd, 1, 3_000_000))",
        "3000000 2500000 b''\n",
    ),
}


@pytest.fixture(scope="module", params=GUESTS)
def guest(request):
    with Sandbox(guest=request.param) as sandbox:
        yield sandbox


@pytest.mark.parametrize(("code", "stdout"), PRINTS.values(), ids=PRINTS)
def test_what_programs_print(guest, code, stdout):
    result = guest.run(PRELUDE + code, stdin="3 4\n")
    assert (result.error, result.stdout) == (None, stdout)


def test_an_empty_pipe_that_does_not_block_says_to_try_again(sandbox):
    code = """
r, w = os.pipe(); os.set_blocking(r, False)
try: os.read(r, 1)
except BlockingIOError as error: print(error.errno == errno.EAGAIN)
os.write(w, b'a'); print(os.read(r, 9), errno_of(os.read, w, 1))
os.set_blocking(r, True); print(errno_of(os.read, r, 1))
os.set_blocking(r, False); os.close(w); print(os.read(r, 1))"""
    result = sandbox.run(PRELUDE + code)
    assert (result.error, result.stdout) == (None, "True\nb'a' EBADF\nEIO\nb''\n")


def test_the_empty_path_names_nothing(guest, tmp_path):
    (tmp_path / "report.csv").write_text("kept")
    code = """
shutil.rmtree(os.path.dirname('report.csv'), ignore_errors=True)
calls = [os.stat, os.lstat, os.listdir, os.scandir, os.chdir, os.rmdir, os.mkdir, os.remove, os.utime, os.readlink, open,
         lambda p: os.rename(p, 'a'), lambda p: os.rename('report.csv', p), lambda p: os.chmod(p, 0), shutil.disk_usage]
[{errno_of(call, path) for call in calls for path in ('', b'')} == {'ENOENT'}, os.path.exists(''), os.access('', os.F_OK)]"""
    assert guest.run(PRELUDE + code, mounts=[Mount(tmp_path, "/work", "rw")]).value == [True, False, False]
    assert (tmp_path / "report.csv").read_text() == "kept"


def test_all_of_a_large_input_comes_in_one_read(guest):
    assert guest.run("import os; len(os.read(0, os.fstat(0).st_size))", stdin="x" * 3_000_000).value == 3_000_000


def test_random_bytes_follow_the_seed(guest):
    first, again, other = (guest.run("open('/dev/urandom', 'rb').read(8).hex()", seed=seed).value for seed in (1, 1, 2))
    assert first == again != other


def test_stderr_has_a_device(guest):
    assert guest.run("print('a', file=open('/dev/stderr', 'w'))").stderr == "a\n"


def test_disk_usage_is_the_quota(guest):
    result = guest.run("import shutil; list(shutil.disk_usage('.'))", files={"a": "abc"}, limits=Limits(file_bytes=100))
    assert result.value == [100, 3, 97]


def test_a_pipe_counts_against_the_quota(guest):
    code = "r, w = os.pipe(); [errno_of(os.write, w, bytes(60)), errno_of(os.write, w, bytes(60)), len(os.read(r, 99)), os.write(w, bytes(60))]"
    assert guest.run(PRELUDE + code, limits=Limits(file_bytes=100)).value == [None, "ENOSPC", 60, 60]


@pytest.mark.parametrize(
    "code",
    [
        "sys.stdout = io.TextIOWrapper(sys.stdout.buffer)",
        "sys.stderr = io.TextIOWrapper(sys.stderr.detach())",
        "out = io.TextIOWrapper(sys.stdout.buffer)",
        "import codecs; sys.stdout = codecs.getwriter('utf-8')(sys.stdout.detach())",
        "sys.stdout = os.fdopen(sys.stdout.fileno(), 'w')",
        "sys.stdout.close(); sys.stderr.buffer.close(); sys.stdin.close()",
        "sys.stdin = io.TextIOWrapper(sys.stdin.buffer)",
        "sys.stdin.detach(); sys.stdout.detach()",
        "with open('log', 'w') as sys.stdout: pass",
        "sys.stdout = None; del sys.stderr",
        "open(0).read(); kept = open('log', 'w')",
        "os.close(1); os.close(2)",
    ],
)
def test_the_next_run_has_working_streams(guest, code):
    with guest.session() as session:
        for _ in range(2):
            assert session.run(PRELUDE + code).error is None
        result = session.run("print(input(), flush=True); os.write(1, b'b'); print('c', file=sys.stderr)", stdin="a")
    assert (result.error, result.stdout, result.stderr) == (None, "a\nb", "c\n")


def test_devices_pipes_and_copies_are_saved(guest):
    with guest.session() as session:
        code = "r, w = os.pipe(); copy = os.dup(w); os.write(w, b'a'); null = open(os.devnull, 'w'); os.umask(0o77)"
        assert session.run(PRELUDE + code).error is None
        saved = session.save()
    with guest.load(saved) as session:
        code = "os.close(w); os.write(copy, b'b'); os.close(copy); print(1, file=null, flush=True); open(r).read()"
        assert session.run(code).value == "ab"


def test_a_time_of_access_outlasts_saving(sandbox):
    session = sandbox.session()
    session.run("import os; open('a', 'w').close(); os.mkdir('d'); os.utime('a', (1, 2)); os.utime('d', (3, 4))")
    loaded = sandbox.load(session.save(compact=True))
    assert loaded.run("[os.stat(name)[7:9] for name in 'ad']").value == [[1, 2], [3, 4]]


def test_pytest_runs_with_its_default_options():
    tests = """
import os
def test_passes(tmp_path, capsys):
    (tmp_path / 'a').write_text('a')
    print((tmp_path / 'a').read_text())
    assert capsys.readouterr().out == 'a\\n'
def test_descriptors(capfd):
    os.write(1, b'b')
    assert capfd.readouterr().out == 'b'
def test_fails():
    print('shown on failure')
    assert [1, 2] == [1, 3]
"""
    with Sandbox(packages=["pytest"]) as sandbox:
        result = sandbox.run("import pytest; int(pytest.main([]))", files={"test_a.py": tests})
    assert (result.error, result.value, result.stderr) == (None, 1, "")
    for part in ("1 failed, 2 passed in", "At index 1 diff: 2 != 3", "Captured stdout call", "\nshown on failure\n"):
        assert part in result.stdout
