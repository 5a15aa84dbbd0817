"""What cannot work says so at once, and what is emulated gives the right answer."""

import hashlib
import random

import pytest

THREADS = "import queue, threading, time\nfrom concurrent.futures import *\nout = []\n"


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        ("import subprocess; subprocess.run(['ls'])", "cannot start processes"),
        ("import os; os.system('ls')", "cannot start processes"),
        ("import multiprocessing; multiprocessing.Pool(2)", "cannot start processes"),
        ("from multiprocessing import Process; Process(target=print).start()", "cannot start processes"),
        ("from concurrent.futures import ProcessPoolExecutor; ProcessPoolExecutor()", "cannot start processes"),
        ("import asyncio; await asyncio.create_subprocess_exec('ls')", "cannot start processes"),
        ("import socket; socket.socket()", "no network"),
        ("import urllib.request; urllib.request.urlopen('http://localhost')", "no network"),
        ("import urllib.request; urllib.request.urlopen('https://localhost')", "no network"),
        ("import http.client; http.client.HTTPSConnection('localhost')", "no network"),
        ("import asyncio; await asyncio.open_connection('localhost', 1)", "no network"),
        ("import requests", "no network"),
        ("input('Name? ')", "put the values in the code"),
        ("import nowhere.inner", "cannot be installed"),
        ("import lzma", "Use zlib"),
        ("import tkinter", "no screen"),
        ("from ctypes import CDLL", "native code"),
        (THREADS + "threading.Event().wait()", "cannot wait on each other"),
        (
            THREADS
            + "b = threading.Barrier(2)\nwith ThreadPoolExecutor() as p: p.submit(b.wait); p.submit(lambda: [b.wait(), b.wait()])",
            "cannot wait on each other",
        ),
        (
            THREADS
            + "a, b = queue.Queue(), queue.Queue()\nthreading.Thread(target=lambda: [a.put(1), b.get()]).start()\nb.put(a.get())",
            "cannot wait on each other",
        ),
        (
            THREADS
            + "stop = threading.Event()\ndef work():\n    while not stop.is_set(): time.sleep(0.001)\nthreading.Thread(target=work).start()\ntime.sleep(0.01)\nstop.set()",
            "cannot wait on each other",
        ),
    ],
)
def test_what_cannot_work_says_what_to_do(sandbox, code, advice):
    result = sandbox.run(code)
    assert result.status == "error"
    assert advice in result.error.splitlines()[-1]


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("threading.Thread(target=out.append, args=[1]).start()", [1]),
        (
            "t = threading.Thread(target=out.append, args=[1]); t.start()\nwhile t.is_alive(): pass\nout.append(2)",
            [1, 2],
        ),
        (
            "q = queue.Queue()\ndef work():\n    while True: out.append(q.get()); q.task_done()\nfor _ in 'ab': threading.Thread(target=work, daemon=True).start()\nq.put(1); q.put(2); q.join()",
            [1, 2],
        ),
        ("t = threading.Timer(99, out.append, [1]); t.start(); time.sleep(0.01); t.cancel(); t.join()", []),
        ("threading.Timer(0.01, out.append, [1]).start(); time.sleep(0.03); out.append(2)", [1, 2]),
        (
            "mine = threading.local(); mine.x = 1\nwith ThreadPoolExecutor() as p: out.append(p.submit(hasattr, mine, 'x').result())",
            [False],
        ),
        (
            "with ThreadPoolExecutor(initializer=out.append, initargs=[0]) as p: list(p.map(out.append, [1, 2]))",
            [0, 1, 2],
        ),
        ("with ThreadPoolExecutor() as p: out.append(type(p.submit(int, 'x').exception()).__name__)", ["ValueError"]),
        ("with ThreadPoolExecutor() as p: out += p.map(abs, range(-3000, 0))\nout = [sum(out)]", [4501500]),
    ],
)
def test_threads(sandbox, code, expected):
    result = sandbox.run(f"{THREADS}{code}\nout")
    assert (result.error, result.stderr, result.value) == (None, "", expected)


def test_looking_for_a_missing_module_is_no_error(value):
    assert value("import importlib.util\nimportlib.util.find_spec('numpy')") is None


def test_the_whole_library_imports_but_what_wasi_lacks(value):
    code = """
import sys
def fails(name):
    try: __import__(name)
    except ImportError: return True
[name for name in sorted(sys.stdlib_module_names) if name[0] != '_' and name != 'antigravity' and fails(name)]"""
    lacking = """bz2 curses ensurepip fcntl grp idlelib lzma mmap msvcrt nt pty pwd readline resource ssl syslog termios tkinter tty
    turtle turtledemo venv winreg winsound"""
    assert value(code) == lacking.split()


def test_source_lines_are_there(value):
    code = "import inspect, json, os\nclass A:\n    def f(self): return 1\n[inspect.getsource(x)[:17] for x in (A, A.f, json.dumps, os.walk)]"
    assert value(code) == ["class A:\n    def ", "    def f(self): ", "def dumps(obj, *,", "def walk(top, top"]


def test_deep_recursion(value):
    code = """
import functools, sys
sys.setrecursionlimit(10**6)
def plain(n): return n and 1 + plain(n - 1)
@functools.cache
def cached(n): return n and 1 + cached(n - 1)
try: cached(10**5)
except RecursionError: return [plain(200_000), cached(2200)]"""
    assert value(code) == [200_000, 2200]


def test_a_million_frames_still_give_a_traceback(sandbox):
    assert "RecursionError" in sandbox.run("import sys\nsys.setrecursionlimit(10**6)\ndef f(): f()\nf()").error


@pytest.mark.parametrize(
    "arguments", [("sha256", b"pw", b"salt", 50), ("sha1", b"x" * 99, b"", 2, 45), ("sha512", b"", b"s", 1, 3)]
)
def test_pbkdf2(value, arguments):
    assert value(f"import hashlib\nhashlib.pbkdf2_hmac{arguments}.hex()") == hashlib.pbkdf2_hmac(*arguments).hex()


def test_a_sample_of_a_large_range_is_the_native_one(value):
    code = "import random\nrandom.seed(4)\nrandom.sample(range(10**9, 10**10, 3), 5)"
    assert value(code) == random.Random(4).sample(range(10**9, 10**10, 3), 5)


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("f = open('a', 'a+'); f.write('abc'); f.seek(0); [f.tell(), f.read()]", [0, "abc"]),
        ("open('a', 'wb', 0).write(bytes(5_000_000))", 5_000_000),
        ("os.mkdir('d'); os.chdir('d/../d'); os.chdir('..'); os.getcwd()", "/work"),
        ("[oct(os.stat(path).st_mode) for path in ('.', os.__file__)]", ["0o40755", "0o100644"]),
    ],
)
def test_what_libc_alone_gets_wrong(value, code, expected):
    assert value(f"import os\n{code}") == expected
