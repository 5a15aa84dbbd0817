"""What cannot work says so at once, and what is emulated gives the right answer."""

import gzip
import hashlib
import random

import pytest

from wasm_sandbox import Limits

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
        ("import ctypes; ctypes.CDLL", "native code"),
        ("from multiprocessing.pool import Pool; Pool(2)", "cannot start processes"),
        (
            THREADS
            + "q = queue.Queue()\ndef work():\n    n = 0\n    while True: n += q.get()\nthreading.Thread(target=work, daemon=True).start()\nfor n in (1, 2): q.put(n); time.sleep(0.01)",
            "cannot wait on each other",
        ),
        (
            THREADS
            + "e = threading.Event()\nthreading.Thread(target=e.wait, args=[0.2]).start()\ntime.sleep(0.01); e.set()",
            "cannot wait on each other",
        ),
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
            + "stop = threading.Event()\ndef work():\n    n = 0\n    while not stop.is_set(): n += 1; time.sleep(0.001)\nthreading.Thread(target=work).start()\ntime.sleep(0.01)\nstop.set()",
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
        ("threading.Thread(target=out.append, args=[1]).start(); __codeact_result = out; raise SystemExit", [1]),
        (
            "def f():\n    for n in (1, 2):\n        def work(): out.append(n)\n        threading.Thread(target=work).start()\nf()",
            [1, 2],
        ),
        ("t = threading.Thread(target=lambda: globals().update(out=[1])); t.start(); t.join()", [1]),
        (
            "stop = threading.Event()\ndef work(n):\n    while not stop.is_set(): out.append(n); time.sleep(0.001)\nfor n in (1, 2): threading.Thread(target=work, args=[n]).start()\ntime.sleep(0.3); stop.set(); out = out[:4]",
            [1, 2, 1, 2],
        ),
        ("for n in (1, 2): threading.Thread(target=lambda: out.append(n)).start()", [1, 2]),
        (
            "q = queue.Queue()\ndef work():\n    while True:\n        n = q.get()\n        if n is None: break\n        out.append(n); q.task_done()\n    out.append('end')\nts = [threading.Thread(target=work) for _ in 'ab']\nfor t in ts: t.start()\nq.put(1); q.put(2); q.join(); out.append('joined')\nfor t in ts: q.put(None)\nfor t in ts: t.join()",
            [1, 2, "joined", "end", "end"],
        ),
        (
            "q = queue.Queue()\ndef work(q):\n    while True:\n        try: n = q.get(timeout=0.3)\n        except queue.Empty: return out.append('idle')\n        out.append(n)\nthreading.Thread(target=work, args=[q]).start()\nfor n in (1, 2): time.sleep(0.001); q.put(n)",
            [1, 2, "idle"],
        ),
        (
            "lock = threading.RLock()\nwith lock, ThreadPoolExecutor() as p: out.append(p.submit(lock.acquire, False).result())",
            [False],
        ),
        ("job = ThreadPoolExecutor().submit(out.append, 1)\nwhile not job.done(): pass", [1]),
        (
            "import asyncio\nthreading.Timer(0.01, out.append, [1]).start()\nawait asyncio.sleep(0.1)\nout.append(2)",
            [1, 2],
        ),
        (
            "import asyncio\npool = ThreadPoolExecutor(initializer=out.append, initargs=[0])\nawait asyncio.get_running_loop().run_in_executor(pool, out.append, 1)",
            [0, 1],
        ),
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
    lacking = """bz2 ctypes curses ensurepip fcntl idlelib lzma mmap msvcrt nt pty readline resource ssl syslog termios tkinter tty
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
def through_c(n): return n and 1 + sum(map(through_c, [n - 1]))
try: through_c(10**5)
except RecursionError: return [plain(200_000), cached(50_000), through_c(1000)]"""
    assert value(code) == [200_000, 50_000, 1000]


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


def test_strftime_knows_the_usual_extensions(value):
    code = "import datetime\ndatetime.datetime(2024, 3, 5, 7, 8).strftime('%l|%-l|%k|%P|%^a|%-d|%Q|%%l')"
    assert value(code) == " 7|7| 7|am|TUE|5|%Q|%l"


def test_an_archive_that_was_never_closed_is_whole(sandbox):
    result = sandbox.run("import gzip\nf = gzip.open('a.gz', 'wt')\nf.write('text')")
    assert gzip.decompress(result.files["a.gz"]) == b"text"


@pytest.mark.parametrize("code", ["open('a', 'w').write('x' * 99)", "f = open('a', 'w'); f.write('x' * 99)"])
def test_a_write_that_python_would_lose_in_silence_fails_the_run(sandbox, code):
    result = sandbox.run(code, limits=Limits(file_bytes=10))
    assert result.status == "error"
    assert "never closed" in result.error
