import json

import pytest

from wasm_sandbox import Limits, ProcessExecutor, Sandbox, Tool, Toolbox
from wasm_sandbox.limits import MIB
from wasm_sandbox.prompt import result_text


@pytest.mark.parametrize(
    ("source", "start"),
    [
        ("list(range(2_000_000))", "list of 2,000,000 items: [0, 1, 2,"),
        ("range(10**12)", "range of 1,000,000,000,000 items: range(0, 1000000000000)"),
        ("'x' * 20_000_000", "str of 20,000,000 characters: xxx"),
        ("['x' * 1_000_000] * 10_000", "list of 10,000 items: ['xxx"),
        ("{'rows': [{'a': 1, 'b': 2}] * 600_000}", "dict of 1 items: {'rows': [{'a': 1, 'b': 2}, "),
        ("[[[[0] * 1000] * 1000] * 1000]", "list of 1 items: [[[[...], "),
        ("type('Big', (), {'__repr__': lambda _: 'y' * 20_000_000})()", '"yyy'),
        ("[10**100] * 200_000", "list of 200,000 items: [1000"),
    ],
)
def test_a_last_expression_that_is_too_large_is_previewed(sandbox, source, start):
    session = sandbox.session()
    result = session.run(f"kept = 1\n{source}")
    assert (result.status, result.truncated, result.rolled_back) == ("ok", True, False)
    assert result.result.startswith(start) and "cut" in result.result[-80:] and len(result.result) < 4200
    assert session.run("kept").value == 1


def test_many_short_texts_are_previewed_without_being_converted(sandbox):
    # The characters alone would fit. With their quotes and commas they do not.
    result = sandbox.run("['x' * 16] * 1_000_000", limits=Limits(fuel=4 * 10**9))
    assert (result.status, result.truncated) == ("ok", True)


def test_texts_that_just_fit_are_whole(sandbox):
    value = {str(n): ["ab"] * 10 for n in range(2000)}
    limits = Limits(payload_bytes=len(json.dumps(value, separators=(",", ":"))))
    assert sandbox.run("{str(n): ['ab'] * 10 for n in range(2000)}", limits=limits).value == value


@pytest.mark.slow
def test_a_value_that_there_is_no_memory_to_convert_is_previewed(sandbox):
    result = sandbox.run("[{'a': 1}] * 400_000", limits=Limits(memory_bytes=40 * MIB, timeout=300))
    assert result.status == "ok" and result.result.startswith("list of 400,000 items")


@pytest.mark.slow
def test_a_value_that_fits_is_whole_and_an_explicit_one_must_fit(sandbox):
    result = sandbox.run("list(range(300_000))")
    assert (result.value, result.truncated) == (list(range(300_000)), False)
    small = Limits(payload_bytes=1000)
    assert sandbox.run("'x' * 2000", limits=small).truncated
    assert "over the limit" in sandbox.run("return 'x' * 2000", limits=small).error
    assert "holds more than" in sandbox.run("__codeact_result = [0] * 2_000_000").error


def test_an_explicit_value_that_is_too_large_even_to_convert_says_so(sandbox):
    session = sandbox.session(limits=Limits(memory_bytes=64 * MIB))
    result = session.run("kept = 1\nreturn ['x' * 1_000_000] * 1000")
    assert (result.status, result.rolled_back) == ("error", False)
    assert "too large" in result.error and session.run("kept").value == 1


@pytest.mark.science
def test_a_large_frame_is_previewed():
    code = "import pandas as pd\npd.DataFrame({'a': range(200_000), 'b': 1.5})"
    result = Sandbox(guest="science").run(code)
    assert result.truncated and result.result.startswith("DataFrame of shape (200000, 2)") and "199999" in result.result


FAILING = "import json\ndef load(text):\n    return json.loads(text)\nload('x')"


def check_exception(executor):
    exception = executor.run(FAILING).exception
    assert (exception.type, exception.message) == ("JSONDecodeError", "Expecting value: line 1 column 1 (char 0)")
    assert [(frame.file, frame.line, frame.function, frame.source) for frame in exception.frames] == [
        ("<code>", 4, "<module>", "load('x')"),
        ("<code>", 3, "load", "return json.loads(text)"),
    ]
    assert executor.run("1").exception is None


def test_the_exception_is_data(sandbox):
    check_exception(sandbox)
    with ProcessExecutor(workers=1) as executor:
        check_exception(executor)


@pytest.mark.parametrize(
    ("code", "kind", "message", "line"),
    [
        ("x = 1\ndef (", "SyntaxError", "invalid syntax", 2),
        ("import sys\nsys.exit(3)", "SystemExit", "3", 2),
        ("bytearray(1 << 30)", "MemoryError", "", 1),
        ("def f(): f()\nf()", "RecursionError", "maximum recursion depth exceeded", 1),
        ("class E(Exception):\n    __str__ = None\nraise E", "E", "<exception str() failed>", 3),
        ("raise ValueError('\\ud800')", "ValueError", "?", 1),
    ],
)
def test_every_kind_of_failure_has_one(sandbox, code, kind, message, line):
    exception = sandbox.run(code).exception
    assert (exception.type, exception.message, exception.frames[-1].line) == (kind, message, line)
    assert len(exception.frames) <= 50


def test_the_model_sees_stderr_beside_an_error(sandbox):
    result = sandbox.run("import sys\nprint('usage: x', file=sys.stderr)\nsys.exit(2)")
    assert json.loads(result_text(result))["stderr"] == "usage: x\n"


@pytest.mark.slow
def test_what_is_sent_to_the_host_is_freed(sandbox):
    code = "s = 'x' * 1_000_000\nfor _ in range(60):\n    print(s)\n    put(s)"
    put = Tool(lambda text: text, name="put")
    assert sandbox.run(code, tools=[put], limits=Limits(memory_bytes=48 * MIB)).status == "ok"
    session = sandbox.session(limits=Limits(memory_bytes=32 * MIB))
    assert {session.run("'x' * 500_000").status for _ in range(60)} == {"ok"}


def test_a_variable_does_not_cost_a_session_its_tool(sandbox):
    session = sandbox.session(tools=[Tool(lambda query: [query], name="search")])
    assert session.run("def earlier(): return search('c')\nsearch = search('a')").status == "ok"
    assert session.run("search + search('b')").value == ["a", "b"]
    assert session.run("import asyncio\nawait asyncio.gather(search('d'))").value == [["d"]]
    assert "The tool is still tools.search" in session.run("earlier()").error
    assert session.run("def search(query): return 'mine'\nsearch('a')").value == "mine"


def test_a_tool_that_hides_a_builtin_is_announced(sandbox, caplog):
    hiding = Tool(lambda table: 1, name="divmod")
    assert "builtins.divmod" in Toolbox([hiding]).stubs()
    assert "hides Python's own divmod" in caplog.text
    assert "builtins.divmod" in sandbox.run("divmod(7, 2)", tools=[hiding]).error
    assert sandbox.run("import builtins\n[divmod('t'), builtins.divmod(7, 2)]", tools=[hiding]).value == [1, [3, 1]]
