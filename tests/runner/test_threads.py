"""Locks, raw threads, pools and polling, in a guest whose threads run one after another."""

import pytest

from wasm_sandbox import Limits

START = """import _thread, asyncio, copy, queue, threading, time, weakref
from concurrent.futures import *
from multiprocessing.pool import ThreadPool
from threading import Thread
out = []
def raised(function, *args, **kwargs):
    try: function(*args, **kwargs)
    except BaseException as error: return type(error).__name__
"""
LOCKS = ["_thread.allocate_lock", "_thread.LockType", "_thread.RLock", "threading.Lock", "threading.RLock"]


@pytest.fixture
def answer(sandbox):
    def run(code, **fields):
        result = sandbox.run(START + code, **fields)
        assert (result.error, result.stderr) == (None, "")
        return result.value

    return run


@pytest.mark.parametrize("kind", LOCKS)
def test_a_lock_checks_its_arguments(answer, kind):
    code = f"""lock = {kind}()
wrong = [(False, 1), (True, -2), (True, float('nan')), (True, 1e100), (True, '1'), (True, None)]
[raised(lock.acquire, *args) for args in wrong] + [raised(lock.release), raised(copy.copy, lock), lock.locked()]"""
    errors = ["ValueError"] * 3 + ["OverflowError", "TypeError", "TypeError", "RuntimeError", "TypeError"]
    assert answer(code) == [*errors, False]


@pytest.mark.parametrize("kind", LOCKS)
def test_a_lock_keeps_another_thread_out(answer, kind):
    code = f"""lock = {kind}()
with lock, ThreadPoolExecutor() as pool:
    out += [pool.submit(lock.acquire, timeout=0.01).result(), repr(lock).split()[0]]
out + [repr(lock).split()[0]]"""
    assert answer(code) == [False, "<locked", "<unlocked"]


@pytest.mark.parametrize(
    "code",
    [
        "lock = _thread.allocate_lock(); lock.acquire(); lock.acquire()",
        "lock = _thread.RLock(); t = Thread(target=lock.acquire); t.start(); t.join(); lock.acquire()",
        "import importlib; importlib.reload(queue).SimpleQueue().get()",
        "_thread.start_new_thread(threading.Event().wait, ()); time.sleep(20)",
        "go = False\ndef work():\n    print()\n    while not go: time.sleep(0.001)\nThread(target=work).start(); time.sleep(0.01); go = True",
        "never = threading.Event()\nThread(target=never.wait, daemon=True).start(); Thread(target=never.wait).start(); time.sleep(0.01)",
        "import _queue; _queue.SimpleQueue().get()",
        "def work():\n    try: threading.Event().wait()\n    except: pass\nt = Thread(target=work); t.start(); t.join()",
        "with ThreadPoolExecutor(1) as pool: pool.submit(lambda: pool.submit(int).result()).result()",
        *(
            f"""q, asked = queue.{kind}(), threading.Event()
def work():
    asked.set()
    while True:
        try: return {poll}
        except queue.Empty: time.sleep(0.001)
t = Thread(target=work); t.start(); asked.wait(); q.put(1); t.join()"""
            for kind, poll in [("Queue", "q.get_nowait()"), ("SimpleQueue", "q.get(timeout=0.001)")]
        ),
    ],
)
def test_a_wait_that_cannot_end_raises(sandbox, code):
    assert "cannot wait on each other" in sandbox.run(START + code).error.splitlines()[-1]


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("_thread.start_new_thread(out.append, (1,)); time.sleep(0.01); out", [1]),
        (
            "done = _thread.allocate_lock(); done.acquire()\ndef work(*, n): out.append(_thread.get_ident()); done.release()\nident = _thread.start_new(work, (), {'n': 1}); done.acquire()\n[out == [ident], ident != _thread.get_ident(), _thread._count()]",
            [True, True, 0],
        ),
        ("h = _thread.start_joinable_thread(_thread.exit); [h.is_done(), h.join(), h.is_done()]", [False, None, True]),
        ("[raised(_thread.start_new_thread, *args) for args in [(1, ()), (int, [])]]", ["TypeError"] * 2),
        ("threading.Timer(0.01, _thread.interrupt_main).start(); raised(time.sleep, 20)", "KeyboardInterrupt"),
        (
            "t = Thread()\nfor step in (int, t.start, t.join): step(); out.append(repr(t).split()[1][:7])\nout",
            ["initial", "started", "stopped"],
        ),
        ("Thread().start(); raised(time.sleep, -1)", "ValueError"),
        (
            "mine = threading.local()\ndef work(): mine.data = data = {1}; out.append(weakref.ref(data))\nt = Thread(target=work); t.start(); t.join(); [vars(mine), out[0]()]",
            [{}, None],
        ),
        (
            "threading.settrace(lambda frame, *_: out.append(frame.f_code.co_name))\ndef work(): pass\ndef after(): pass\nt = Thread(target=work); t.start(); t.join(); after(); ['work' in out, 'after' in out]",
            [True, False],
        ),
        ("def work(): threading.main_thread().join(); out.append(1)\nThread(target=work).start(); out", [1]),
        (
            "q = queue.Queue()\ndef work():\n    while True:\n        try: n = q.get()\n        except queue.ShutDown: return out.append('end')\n        out.append(n); q.task_done()\nt = Thread(target=work); t.start(); q.put(1); q.join(); q.shutdown(); t.join(); out",
            [1, "end"],
        ),
        (
            "q = queue.SimpleQueue()\ndef work():\n    while (n := q.get()): out.append(n)\nThread(target=work).start()\nfor n in (1, 2, 0): time.sleep(0.001); q.put(n)\nout",
            [1, 2],
        ),
        ("q = queue.Queue(); Thread(target=q.put, args=[1]).start()\nwhile q.empty(): pass\nq.get()", 1),
        (
            "q = queue.Queue()\ndef work():\n    while True:\n        try: n = q.get_nowait()\n        except queue.Empty: continue\n        return out.append(n)\nt = Thread(target=work); t.start(); time.sleep(0.01); q.put(1); t.join(); out",
            [1],
        ),
        ("stop = threading.Event(); threading.Timer(0.01, stop.set).start()\nwhile not stop.is_set(): pass\n1", 1),
        (
            "stop = threading.Event()\ndef work():\n    while not stop.is_set(): time.sleep(0.001)\n    out.append(1)\nThread(target=work).start(); await asyncio.sleep(0.01); stop.set(); out",
            [1],
        ),
        (
            "def work(): out.append(asyncio.new_event_loop().run_until_complete(asyncio.sleep(0, 1)))\nt = Thread(target=work); t.start(); await asyncio.sleep(0.01); t.join(); out",
            [1],
        ),
    ],
)
def test_threads(answer, code, expected):
    assert answer(code) == expected


@pytest.mark.parametrize(
    "loop",
    [
        "while going: out.append(1); time.sleep(0.002)",
        "while going: time.sleep(0.002); out.append(1)",
        "while not stop.wait(0.002): out.append(1)",
        "while not stop.is_set(): out.append(1); stop.wait(0.002)",
    ],
)
def test_a_ticking_thread_takes_turns_with_the_main_one(answer, loop):
    code = f"""going, stop = True, threading.Event()
def tick():
    {loop}
t = Thread(target=tick); t.start()
for _ in range(3):
    seen = len(out)
    while len(out) == seen: time.sleep(0.005)
was_alive, going = t.is_alive(), False
stop.set(); t.join()
[was_alive, t.is_alive()]"""
    assert answer(code) == [True, False]


def test_a_wait_that_is_over_before_it_starts_still_gives_a_turn(answer):
    """On a busy host, reading the clock can take longer than a sleep. Here the seeded clock's tick does."""
    code = """stop = threading.Event()
def tick():
    while not stop.is_set(): out.append(1)
t = Thread(target=tick); t.start()
while len(out) < 5: time.sleep(0.000001)
stop.set(); t.join()
t.is_alive()"""
    assert answer(code, seed=1, limits=Limits(fuel=10**10)) is False


def test_a_daemon_that_ticks_for_ever_does_not_hold_up_the_code(answer):
    code = "def beat():\n    while True: out.append(1); time.sleep(99)\nThread(target=beat, daemon=True).start()"
    assert answer(code + "; time.sleep(0.01); out") == [1]


def test_a_thread_that_waits_for_a_variable_lets_another_set_it(answer):
    code = """def first():
    out.append('waiting')
    while len(out) < 2: time.sleep(0.001)
    out.append('done')
Thread(target=first).start(); Thread(target=out.append, args=['set']).start(); out"""
    assert answer(code) == ["waiting", "set", "done"]


def test_a_thread_that_would_lose_a_variable_is_not_started_again(answer):
    code = """def work():
    while len(out) < 3:
        if not out: first = 'kept'
        out.append(first)
        time.sleep(0.01)
Thread(target=work).start(); time.sleep(0.001); out"""
    assert answer(code) == ["kept"] * 3


def test_a_raw_thread_that_fails_is_reported(sandbox):
    result = sandbox.run(START + "_thread.start_new_thread(int, ('x',)); time.sleep(0.01)")
    assert result.is_success
    assert result.stderr.startswith("Exception ignored in thread started by <class 'int'>")
    assert "ValueError" in result.stderr


@pytest.mark.parametrize(
    "loop",
    [
        "for _ in range(40): out.append(len(pool.submit(bytes, size).result()))",
        "out += map(len, pool.map(bytes, [size] * 40))",
        "out += (len(job.result()) for job in as_completed(pool.submit(bytes, size) for _ in range(40)))",
        "for _ in range(40): pool.submit(bytes, size).add_done_callback(lambda job: out.append(len(job.result())))",
        "for _ in range(40): pool.submit(lambda data: out.append(len(data)), bytes(size))",
        "out += pool.map(len, (bytes(size) for _ in range(40)))",
        "for _ in range(50_000): pool.submit(out.append, size // 1250)",
        "out += map(len, ThreadPool(2).imap(bytes, [size] * 40))",
    ],
)
@pytest.mark.slow
def test_a_pool_keeps_no_more_than_the_code_does(answer, loop):
    code = f"size = 5_000_000\nwith ThreadPoolExecutor(2) as pool:\n    {loop}\nsum(out)"
    assert answer(code, limits=Limits(memory_bytes=80 << 20, fuel=10**12, timeout=100)) == 200_000_000


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("with ThreadPoolExecutor() as p:\n    for n in (1, 2): p.submit(lambda: out.append(n))\nout", [1, 2]),
        (
            "def work(n): out.append(n); threading.Event().wait(0.001); out.append(n)\nwith ThreadPoolExecutor(1) as p: p.map(work, [1, 2])\nout",
            [1, 1, 2, 2],
        ),
        (
            "lock = threading.RLock()\ndef work():\n    with lock: return p.submit(lock.acquire, False).result()\np = ThreadPoolExecutor(2); p.submit(work).result()",
            False,
        ),
        (
            "import logging; logging.disable()\np = ThreadPoolExecutor(initializer=int, initargs='x')\n[raised(p.submit(int).result), raised(p.submit, int)]",
            ["BrokenThreadPool"] * 2,
        ),
        (
            "p = ThreadPoolExecutor(); job = p.submit(int); p.shutdown(cancel_futures=True)\n[job.cancelled(), threading.active_count()]",
            [True, 1],
        ),
        ("p = ThreadPoolExecutor(); p.submit(out.append, 1); p.shutdown(wait=False); p.shutdown(); out[:]", [1]),
        (
            "with ThreadPool(2, out.append, [0]) as p: out += p.map(abs, [-1, -2]) + p.starmap(pow, [(2, 3)]) + p.map(abs, [])\nout",
            [0, 1, 2, 8],
        ),
        (
            "import itertools\nfrom multiprocessing.dummy import Pool\nwith Pool() as p: out += itertools.islice(p.imap(abs, itertools.count()), 3); p.terminate()\nout",
            [0, 1, 2],
        ),
        ("p = ThreadPool(); [sorted(p.imap_unordered(abs, [-2, 1], 2)), list(p.imap(abs, []))]", [[1, 2], []]),
        (
            "p = ThreadPool(); p.apply_async(abs, [-1], callback=out.append); p.close(); p.join(); out + [raised(p.apply, int)]",
            [1, "ValueError"],
        ),
        ("job = ThreadPool().apply_async(int, 'x')\nwhile not job.ready(): pass\nraised(job.get)", "ValueError"),
    ],
)
def test_pools(answer, code, expected):
    assert answer(code) == expected
