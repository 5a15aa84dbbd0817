"""The parts of the standard library that the runner supplies give what native CPython gives."""

import hashlib
import platform
import time

import pytest

ALARM = """import asyncio, signal, threading, time
def ring(number, frame): raise TimeoutError(number)
signal.signal(signal.SIGALRM, ring)
def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
"""


@pytest.mark.parametrize(
    "code",
    [
        "try: import ctypes\nexcept ImportError: return 'fallback'",
        "try: import ctypes as c\nexcept ImportError: return 'fallback'\ndef later(): return c.c_int(1), c.CDLL(None)",
        "try: import ctypes\nexcept ImportError: return 'fallback'\nhasattr(ctypes, 'Structure')",
        "try: import ctypes.util\nexcept ImportError: return 'fallback'",
        "try: from ctypes import c_int, Structure\nexcept ImportError: return 'fallback'",
        "try: from ctypes import *\nexcept ImportError: return 'fallback'",
        "import importlib\ntry: importlib.import_module('ctypes')\nexcept ImportError: return 'fallback'",
        "def load():\n    import ctypes\n    return ctypes.pythonapi\ntry: load()\nexcept ImportError: return 'fallback'",
    ],
)
def test_code_that_needs_the_real_ctypes_takes_its_fallback(value, code):
    assert value("from ctypes import c_long, sizeof\n" + code) == "fallback"


@pytest.mark.parametrize(
    "code",
    [
        "import ctypes\nctypes.c_int32(2**32 - 1).value",
        "from ctypes import *\nc_int8(255).value",
        "try: import ctypes as c\nexcept ImportError: c = None\nreturn c.c_short(65535).value if c else 0",
        "def f(n):\n    import ctypes\n    return (lambda: ctypes.c_int64(n).value)()\nf(2**64 - 1)",
        "from ctypes import c_uint8\nn = c_uint8(255); n.value += 2; -n.value",
        "from ctypes import c_float\nc_float(-1 - 1e-10).value",
    ],
)
def test_code_that_needs_only_numbers_from_ctypes_gets_them(value, code):
    assert value(code) == -1


def test_a_session_can_import_ctypes_in_one_run_and_use_it_in_the_next(sandbox):
    with sandbox.session() as session:
        session.run("import ctypes")
        assert session.run("ctypes.c_uint16(-1).value").value == 65535
        assert "native code" in session.run("ctypes.CDLL").error


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it compares with glibc")
def test_strftime_flags_and_widths(value):
    flags = ["", "-", "_", "0", "^", "#", "5", "_5", "05", "-5", "^12", "1"]
    formats = [f"<%{flag}{letter}>" for flag in flags for letter in "aAbBcCdDeFgGhHIjklmMnpPrRStTuUVwWxXyY%"]
    when = (2024, 3, 5, 7, 8, 9, 1, 65, 0)
    code = f"import time\n{{text: time.strftime(text, {when}) for text in formats}}"
    assert value(code, inputs={"formats": formats}) == {text: time.strftime(text, when) for text in formats}


@pytest.mark.parametrize(
    "options", [{"n": 2, "r": 1, "p": 1}, {"n": 16, "r": 3, "p": 2, "dklen": 70}, {"n": 64, "r": 8, "p": 1}]
)
def test_scrypt(value, options):
    code = f"import hashlib\nhashlib.scrypt(b'word', salt=b'salt', **{options}).hex()"
    assert value(code) == hashlib.scrypt(b"word", salt=b"salt", **options).hex()


@pytest.mark.parametrize("options", ["n=3, r=1, p=1", "n=2, r=0, p=1", "n=2**16, r=1, p=1", "n=2**15, r=8, p=1"])
def test_scrypt_refuses_what_openssl_does(sandbox, options):
    assert "ValueError" in sandbox.run(f"import hashlib\nhashlib.scrypt(b'', salt=b'', {options})").error


def test_scrypt_refuses_a_key_too_long_to_make(sandbox):
    assert (
        "OverflowError"
        in sandbox.run("import hashlib\nhashlib.scrypt(b'', salt=b'', n=2, r=1, p=1, dklen=2**40)").error
    )


@pytest.mark.parametrize("clock", ["process_time", "thread_time"])
def test_processor_time_leaves_out_sleeps_and_tools(value, clock):
    def slow():
        time.sleep(0.2)

    code = f"""import time
wall, used = time.monotonic(), time.{clock}()
slow(); time.sleep(0.2)
used = time.{clock}_ns() / 1e9 - used
[time.monotonic() - wall - used > 0.39, time.get_clock_info('{clock}').monotonic]"""
    assert value(code, tools=[slow]) == [True, True]


@pytest.mark.parametrize(
    "work",
    [
        "while True: pass",
        "for n in range(10**9): str(n)",
        "[0 for n in range(10**9) if n < 0]",
        "fib(99)",
        "time.sleep(99)",
        "threading.Event().wait()",
        "asyncio.run(asyncio.sleep(99))",
    ],
)
def test_an_alarm_interrupts(value, work):
    code = f"try:\n    signal.setitimer(signal.ITIMER_REAL, 0.05)\n    {work}\nexcept TimeoutError as e: return e.args"
    assert value(ALARM + code) == [14]


def test_an_alarm_can_repeat_and_be_cancelled(value):
    code = """rings = []
signal.signal(signal.SIGALRM, lambda *_: rings.append(1))
signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
while len(rings) < 3: pass
signal.alarm(1000)
[signal.alarm(0) > 900, signal.alarm(0), signal.getitimer(signal.ITIMER_REAL)]"""
    assert value(ALARM + code) == [True, 0, [0, 0]]


def test_an_alarm_with_no_handler_ends_the_run(sandbox):
    assert "SIGALRM" in sandbox.run("import signal\nsignal.setitimer(0, 0.01)\nwhile True: pass").error


def test_an_alarm_that_is_still_set_does_not_hold_up_the_end(value):
    assert value(ALARM + "signal.alarm(1000)") == 0
