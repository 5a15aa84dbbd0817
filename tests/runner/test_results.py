import pytest

from wasm_sandbox import CodeExecutionRequest, CodeExecutionResult, CodeExecutor, Limits, UsageError


@pytest.mark.parametrize(
    ("code", "expected", "explicit"),
    [
        ("1 + 1", 2, False),
        ("x = 1", None, False),
        ("", None, False),
        ("__codeact_result = 3\n4", 3, True),
        ("__codeact_result = 3\nreturn 5\n4", 5, True),
        ("__codeact_result = 3\nreturn None", None, True),
        ("__codeact_result = 3\nreturn", 3, True),
        ("def f():\n    return 1\nf()", 1, False),
        ("for i in range(9):\n    for j in range(9):\n        if i * j == 6: return [i, j]\nreturn 0", [1, 6], True),
        ("for i in (1,):\n    return i\nelse:\n    return 9", 1, True),
        ("while False: pass\nelse: return 1\nreturn 2", 1, True),
        ("try:\n    return 1\nexcept BaseException:\n    return 2", 1, True),
        ("a = []\ntry:\n    return a\nfinally:\n    a.append(1)", [1], True),
        (
            "class C:\n    __enter__ = __exit__ = lambda s, *a: a and 1 / 0\ntry:\n    with C(): return 1\nexcept: pass\n2",
            2,
            False,
        ),
        ("match 1:\n    case 1: return 'one'\n2", "one", True),
        ("'''doc'''\nfrom __future__ import annotations\nfrom math import *\nx: No = 1\nreturn __doc__", "doc", True),
        ("n = 0\ndef f():\n    global n\n    n += 1\nf()\nreturn [n, globals()['n']]", [1, 1], True),
        ("import asyncio\nawait asyncio.sleep(0)\nreturn await asyncio.sleep(0, 7)", 7, True),
        ("import asyncio\nawait asyncio.sleep(0, 7)", 7, False),
        ("import sys\n__codeact_result = 1\nsys.exit()", 1, True),
        ("import sys\n[__name__, sys.modules['__main__'].__dict__ is globals()]", ["__main__", True], False),
        ("\ufeffx = '''a\r\nb'''\r\nx", "a\nb", False),
    ],
)
def test_the_result(sandbox, code, expected, explicit):
    result = sandbox.run(code)
    assert (result.error, result.stderr, result.value, result.explicit) == (None, "", expected, explicit)


def test_return_leaves_a_with_block_as_a_success(value):
    code = "class C:\n    def __enter__(s): pass\n    def __exit__(s, kind, *_): seen.append(kind)\n"
    assert value(code + "seen = []\nwith C():\n    return seen") == [None]


def test_return_does_not_make_a_stray_break_legal(sandbox):
    assert "'break' outside loop" in sandbox.run("if 0: return 1\nbreak").error


@pytest.mark.parametrize(
    ("code", "text"), [("'a\"b'", 'a"b'), ("None", None), ("{'城': [1, None]}", '{"城": [1, null]}'), ("True", "true")]
)
def test_the_text_form(sandbox, code, text):
    assert sandbox.run(code).result == text


def test_a_traceback_shows_only_the_codes_own_lines(sandbox):
    result = sandbox.run("import json\nprint('before')\ndef f():\n    json.loads('{')\nf()\nreturn 1")
    assert (result.status, result.exit_code, result.stdout, result.is_success) == ("error", 1, "before\n", False)
    assert [line.strip() for line in result.error.splitlines() if "File" in line] == [
        'File "<code>", line 5, in <module>',
        'File "<code>", line 4, in f',
    ]
    assert "json.loads('{')" in result.error
    assert "JSONDecodeError" in result.error.splitlines()[-1]


def test_chained_errors_are_filtered_too(sandbox):
    error = sandbox.run("import json\ntry: json.loads('')\nexcept Exception as e: raise ExceptionGroup('g', [e])").error
    assert "JSONDecodeError" in error
    assert "/python" not in error


@pytest.mark.parametrize(
    ("code", "part"),
    [
        ("x = 1\ndef f(:", "line 2"),
        ("a\0", "null bytes"),
        ("lenght = 1\nlength", "Did you mean: 'lenght'"),
        ("raise KeyboardInterrupt", "KeyboardInterrupt"),
        ("raise ValueError('\\ud800')", "ValueError"),
        ("class E(Exception):\n    def __str__(self): raise self\nraise E", "E"),
        ("eval('-' * 100000 + '1')", "too complex"),
        ("def f(): f()\nf()", "calls in the middle are left out"),
    ],
)
def test_error_texts(sandbox, code, part):
    result = sandbox.run(code)
    assert result.status == "error"
    assert part in result.error


def test_a_huge_message_is_cut(sandbox):
    error = sandbox.run("raise ValueError('x' * 10**7 + 'end')").error
    assert len(error) <= 8000
    assert error.endswith("end")


@pytest.mark.parametrize(
    ("call", "status", "exit_code"),
    [
        ("sys.exit(0)", "ok", 0),
        ("exit()", "ok", 0),
        ("sys.exit(3)", "error", 3),
        ("sys.exit(256)", "error", 1),
        ("sys.exit('why')", "error", 1),
        ("os._exit(0)", "ok", 0),
        ("os._exit(5)", "error", 1),
        ("os.abort()", "crashed", None),
    ],
)
def test_exits(sandbox, call, status, exit_code):
    result = sandbox.run(f"import os, sys\nprint('kept', end='')\n{call}")
    assert (result.status, result.exit_code, result.stdout) == (status, exit_code, "kept")


@pytest.mark.parametrize("language", ["python", "PY", " Python3 ", "", None])
def test_spellings_of_python(value, language):
    assert value("1", language=language) == 1


def test_another_language_is_rejected(sandbox):
    result = sandbox.run("1", language="ruby")
    assert (result.status, result.exit_code) == ("rejected", None)
    assert "ruby" in result.error


@pytest.mark.parametrize("fields", [{"inputs": {"a": "x" * 200}}, {"stdin": "x" * 200}, {"files": {"a": "x" * 200}}])
def test_oversized_parts_are_rejected(sandbox, fields):
    assert sandbox.run("1", limits=Limits(payload_bytes=100, file_bytes=100), **fields).status == "rejected"


def test_oversized_code_and_result(sandbox):
    limits = Limits(payload_bytes=100)
    assert sandbox.run("#" * 101, limits=limits).status == "rejected"
    assert sandbox.run("'x' * 98", limits=limits).status == "ok"
    assert "over the limit of 100 bytes" in sandbox.run("return 'x' * 99", limits=limits).error


@pytest.mark.parametrize(
    "fields",
    [
        {"inputs": {"a": object()}},
        {"inputs": {"not a name": 1}},
        {"inputs": [1]},
        {"files": {"../a": b""}},
        {"files": {"/etc/a": b""}},
        {"files": {"a": 1}},
        {"files": {"a": b"", "a/b": b""}},
        {"files": {"a": b"", "./a": b""}},
        {"files": {"a\0": b""}},
        {"limits": {"timeout": 1}},
        {"limits": Limits(memory_bytes=1000)},
        {"timeout_ms": 0},
        {"tool_names": "name"},
        {"user": 7},
    ],
)
def test_the_callers_mistakes_raise(sandbox, fields):
    with pytest.raises(UsageError):
        sandbox.run("1", **fields)


def test_a_custom_executor_fills_three_fields():
    good, bad = CodeExecutionResult("out", "42", ""), CodeExecutionResult(error="no")
    assert (good.status, good.is_success, good.value, good.explicit, good.exit_code) == ("ok", True, "42", True, 0)
    assert (bad.status, bad.is_success, bad.value, bad.explicit) == ("error", False, None, False)
    with pytest.raises(UsageError):
        CodeExecutionResult(status="timeout")


def test_a_sandbox_is_an_executor(sandbox):
    assert isinstance(sandbox, CodeExecutor)
    assert sandbox.execute(CodeExecutionRequest(code="6 * 7")).result == "42"
    assert sandbox.describe().limits.timeout == 30
