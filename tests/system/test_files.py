import pytest

from wasm_sandbox import Limits

ERRNO = """
import errno, os
def errno_of(action):
    try: action()
    except OSError as error: return errno.errorcode[error.errno]
"""


def test_files_go_in_and_changes_come_out(sandbox):
    code = """
import os
open('out/new.txt', 'w').write(open('in.txt').read().upper())
open('log', 'a').write('b')
open('same', 'w').write('s')
os.rename('old', 'moved'); os.remove('gone'); open('/tmp/t', 'w').write('t')
never_closed = open('open.txt', 'w'); never_closed.write('kept')
os.getcwd()"""
    given = {"in.txt": "é", "out/x": b"", "log": b"a", "same": b"s", "old": b"o", "/work/gone": b"g"}
    result = sandbox.run(code, files=given)
    assert result.value == "/work"
    assert result.files == {"out/new.txt": "É".encode(), "log": b"ab", "moved": b"o", "open.txt": b"kept"}


def test_a_given_module_can_be_imported(sandbox):
    result = sandbox.run("import helper; helper.X", files={"helper.py": "X = 4"})
    assert (result.value, result.files) == (4, {})


def test_a_large_file_makes_the_round_trip(sandbox):
    content = bytes(range(256)) * 40_000
    assert sandbox.run("open('b', 'wb').write(open('a', 'rb').read())", files={"a": content}).files == {"b": content}


def test_the_quota_is_exact(value):
    code = """
def write(path, size):
    with open(path, 'wb') as f: f.write(bytes(size))
held = open('given')
[errno_of(lambda: write('/tmp/a', 60)), errno_of(lambda: write('b', 1)),
 os.remove('given'), errno_of(lambda: write('b', 1)), held.close(), errno_of(lambda: write('b', 40)),
 errno_of(lambda: os.truncate('b', 41)), os.replace('b', '/tmp/a'), errno_of(lambda: write('c', 60))]"""
    seen = value(ERRNO + code, files={"given": bytes(40)}, limits=Limits(file_bytes=100))
    assert seen == [None, "ENOSPC", None, "ENOSPC", None, None, "ENOSPC", None, None]


@pytest.mark.parametrize(
    ("code", "parts"),
    [
        ("f = open('a', 'wb', 0); f.seek(2**50); f.write(b'x')", ["No space left", "1 MiB"]),
        ("for i in range(20000): open(str(i), 'w').close()", ["No space left", "10,000 files"]),
        ("held = [open(str(i), 'w') for i in range(9)]", ["[Errno 33]", "8 open files"]),
    ],
)
def test_an_error_names_the_limit(sandbox, code, parts):
    error = sandbox.run(code, limits=Limits(file_bytes=1 << 20, open_files=8)).error
    assert all(part in error for part in parts), error


def test_open_files_is_exact(value):
    assert value("len([open(str(i), 'w') for i in range(8)])", limits=Limits(open_files=8)) == 8


@pytest.mark.parametrize(
    ("action", "name"),
    [
        ("open('/etc/passwd')", "ENOENT"),
        ("open('/work/../../../../etc/passwd')", "ENOENT"),
        ("open('/python/os.py', 'a')", "EROFS"),
        ("os.remove('/python/os.py')", "EROFS"),
        ("os.rename('/python/os.py', 'mine')", "EROFS"),
        ("os.mkdir('/new')", "EROFS"),
        ("os.rename('/work', '/tmp/work')", "EBUSY"),
        ("os.symlink('/', '/python/link')", "EROFS"),
        ("open('x' * 256, 'w')", "ENAMETOOLONG"),
        ("os.makedirs('d/' * 70)", "ENAMETOOLONG"),
        ("(os.makedirs('a/' * 40), os.makedirs('b/' * 40), os.rename('a', 'b/' * 40 + 'a'))", "ENAMETOOLONG"),
        ("open(b'\\xff', 'w')", "EILSEQ"),
    ],
)
def test_refusals(value, action, name):
    assert value(f"{ERRNO}errno_of(lambda: {action})") == name


def test_the_library_and_time_zones_are_there(value):
    code = """import tomllib, zoneinfo
[tomllib.loads('a = 1'), '中'.encode('gbk').hex(), str(zoneinfo.ZoneInfo('Asia/Tokyo'))]"""
    assert value(code) == [{"a": 1}, "d6d0", "Asia/Tokyo"]


def test_losing_the_end_of_an_unclosed_file_is_reported_and_a_handled_refusal_is_not(sandbox):
    limits = Limits(file_bytes=100)
    assert "No space left" in sandbox.run("f = open('a', 'w'); f.write('x' * 200)", limits=limits).error
    error = sandbox.run("try: open('a', 'wb', 0).write(bytes(200))\nexcept OSError: pass\n1 / 0", limits=limits).error
    assert error.endswith("division by zero")
