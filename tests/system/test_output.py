import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import FOREVER

from wasm_sandbox import Limits
from wasm_sandbox.system.output import Output


def test_stderr_is_no_failure(sandbox):
    result = sandbox.run("import os, sys\nprint('é', file=sys.stderr)\nos.write(1, b'\\xff')\nos.write(2, b'b')")
    assert (result.status, result.stdout, result.stderr) == ("ok", "\ufffd", "é\nb")


def test_an_unfinished_line_survives_a_stop(sandbox):
    result = sandbox.run(
        f"import sys\nprint('a')\nprint('b', end='')\nsys.stderr.write('c')\n{FOREVER}", timeout_ms=200
    )
    assert (result.status, result.stdout, result.stderr) == ("timeout", "a\nb", "c")


def test_a_replaced_stdout_is_flushed(sandbox):
    code = "import io, sys\nsys.stdout = io.TextIOWrapper(sys.stdout.buffer, encoding='utf-8')\nprint('a')"
    assert sandbox.run(code).stdout == "a\n"


def test_too_much_output_keeps_head_and_tail_and_the_run_goes_on(sandbox):
    pieces = []
    code = "print('first')\nprint('é' * 3_000_000)\nprint('last')\n7"
    result = sandbox.run(code, limits=Limits(output_bytes=1001), on_output=lambda _, text: pieces.append(text))
    assert (result.value, result.truncated) == (7, True)
    assert result.stdout.startswith("first\né")
    assert result.stdout.endswith("é\nlast\n")
    assert "bytes cut" in result.stdout
    assert "".join(pieces) == result.stdout


def test_output_streams_on_the_callers_thread_while_the_code_runs(sandbox):
    cancel, seen = threading.Event(), []

    def listen(stream, text):
        seen.append((stream, text, threading.current_thread()))
        cancel.set()

    assert sandbox.run(f"print('a', 1)\n{FOREVER}", on_output=listen, cancel=cancel).status == "cancelled"
    assert seen == [("stdout", "a 1\n", threading.current_thread())]


def test_a_listeners_exception_reaches_the_caller(sandbox):
    with pytest.raises(ZeroDivisionError):
        sandbox.run(f"print(1)\n{FOREVER}", on_output=lambda *_: 1 / 0)


@pytest.mark.parametrize("stdin", ["é\nb\n", "\ufeffé\r\nb\r\n", "é\nb".encode()])
def test_stdin(value, stdin):
    assert value("[input(), input()]", stdin=stdin) == ["é", "b"]


@given(st.text(max_size=400), st.integers(0, 300), st.integers(1, 50))
def test_output_obeys_its_limit_however_it_is_split(text, limit, step):
    data, pieces = text.encode(), []
    output = Output(limit, pieces.append)
    for start in range(0, len(data), step):
        output.write(data[start : start + step])
    kept = output.finish()
    assert "".join(pieces) == kept
    assert len(kept.encode()) <= limit
    assert output.truncated == (len(data) > limit)
    assert output.truncated or kept == text
    assert "\ufffd" not in kept or "\ufffd" in text
