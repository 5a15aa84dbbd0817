import hashlib

import pytest
from agent_scripts import code, codeact

from python_wasm import javascript
from wasm_sandbox import Limits, Sandbox, Tool, UsageError
from wasm_sandbox.guests import javascript as driver


def js(source, **fields):
    return Sandbox().run(source, language="JavaScript", **fields)


@pytest.mark.parametrize(
    ("source", "status"),
    [
        ("(function again() { Promise.resolve().then(again) })()", "timeout"),
        ("setInterval(() => {}, 1)", "timeout"),
        ("/^(a+)+$/.test('a'.repeat(99) + '!')", "timeout"),
        ("let s = 'x'; const all = []; for (;;) all.push((s += s).toUpperCase())", "out_of_memory"),
        ("let o; for (;;) o = {o}", "out_of_memory"),
        (
            "(function again() { return Promise.resolve().then(again).then(() => new Array(999).fill(0)) })()",
            "out_of_memory",
        ),
        ("await new Promise(() => {})", "error"),
        ("async function main() { throw new Error('lost') }; main(); 1", "error"),
        ("setTimeout(() => missing, 1)", "error"),
        ("process.exit(3)", "error"),
        ("process.exit(0); missing", "ok"),
    ],
)
def test_endings(source, status):
    result = js(source, limits=Limits(timeout=0.3 if status == "timeout" else 60, memory_bytes=16 << 20))
    assert result.status == status, result.error


@pytest.mark.parametrize(
    "runaway",
    [
        "(function f() { f() })()",
        "JSON.parse('['.repeat(1e6))",
        "eval('('.repeat(1e6))",
        "new ArrayBuffer(2 ** 30)",
    ],
)
def test_what_can_be_caught(runaway):
    assert js(f"try {{ {runaway} }} catch (error) {{ return error instanceof Error }}").value is True


@pytest.mark.parametrize(
    ("source", "value"),
    [
        (
            "({ s: new Set([1]), m: new Map([[1, 2]]), d: new Date(0), b: 2n ** 70n, n: NaN, u: undefined })",
            {"s": [1], "m": {"1": 2}, "d": "1970-01-01T00:00:00.000Z", "b": 2**70, "n": "NaN"},
        ),
        ("const a = {}; a.a = a; a", "{ a: [Circular] }"),
        ("async function main() { return 1 }; main()", 1),
        (
            "const seen = []; setTimeout(() => seen.push(3), 50); setTimeout(() => seen.push(2)); Promise.resolve().then(() => seen.push(1)); seen",
            [1, 2, 3],
        ),
        ("setTimeout(() => {})", None),
        ("const f = (n) => n && 1 + f(n - 1); f(4000)", 4000),
        ("return { value: 1 }", {"value": 1}),
        ("'\\ud800' + new TextDecoder().decode(Uint8Array.of(255, 195, 169))", "\ufffd\ufffdé"),
        ("const failed = Promise.reject(1); failed.catch(() => 2)", 2),
    ],
)
def test_values(source, value):
    result = js(source)
    assert (result.error, result.value) == (None, value)


def test_console():
    source = "console.log('%s=%d%%', 'a', 1, [1, 'b'], { 'c-d': new Set([null]) }, new (class P { x = 1 })(), 1n)"
    assert js(source).stdout == "a=1% [ 1, 'b' ] { 'c-d': Set(1) { null } } P { x: 1 } 1n\n"


@pytest.mark.parametrize(
    ("source", "advice"),
    [("import fs from 'fs'", "require('fs')"), ("require('axios')", "only the language"), ("fetch('x')", "no network")],
)
def test_what_cannot_work_says_so(source, advice):
    assert advice in js(source).error


def test_a_session_may_declare_a_name_again():
    session = Sandbox().session(language="js")
    steps = [
        "const a = missing",
        "const a = 1; class B {}; const __codeact_result = a",
        "const a = 2; class B {}; return a",
        "a + 1",
    ]
    assert [session.run(step).value for step in steps] == [None, 1, 2, 3]


def test_many_and_large_calls_and_odd_names():
    tools = [Tool(lambda text: text, name="fetch"), Tool(lambda: 1, name="web-search")]
    source = "(await Promise.all(Array.from({ length: 99 }, () => web_search.async()))).length + fetch('é'.repeat(1e6)).length"
    assert js(source, tools=tools).value == 1_000_099


def test_codeact_offers_what_is_installed(monkeypatch):
    agent, model = codeact([code("weather('Oslo').high", "js"), code("1", "js")], max_repairs=0)
    assert (agent.run("q").output, "python|js" in model.prompts[0].system) == ("4", True)
    monkeypatch.setattr(driver, "is_installed", lambda: False)
    assert ("pip install qjs" in agent.run("q").output, "python|js" in model.prompts[1].system) == (True, False)
    with pytest.raises(UsageError, match="pip install"):
        Sandbox().session(language="js")


def test_the_adapted_module_that_saved_sessions_name_never_changes():
    adapted = javascript.adapt(javascript.installed_module().read_bytes())
    assert (javascript.ADAPTATION, hashlib.sha256(adapted).hexdigest()[:16]) == (1, "2334315015fac29a")


@pytest.mark.parametrize(
    ("first", "second", "value"),
    [
        ("const f = () => 'old'", "function f() { return 'new' }; f()", "new"),
        ("let n = 1", "n", 2),
        ("const total = 1", "let total = 0; total += 5", 5),
        ("var total = 1", "const total = 6; total", 6),
        ("const x = nope()", "var x = 1; x", 1),
        ("const __codeact_result = 5", "if (false) __codeact_result = 1; 7", 7),
        ("let count = 0; const next = () => ++count; next()", "next(); count", 2),
    ],
)
def test_a_later_declaration_or_input_wins(first, second, value):
    session = Sandbox().session(language="js")
    session.run(first)
    result = session.run(second, inputs={"n": 2})
    assert (result.error, result.value) == (None, value)


@pytest.mark.parametrize(
    ("source", "value"),
    [
        ("try { fs.readFileSync('nope') } catch (error) { return error.code }", "ENOENT"),
        ("try { fs.writeFileSync('a', '', {flag: 'wx'}) } catch (error) { return error.code }", "EEXIST"),
        ("fs.writeFileSync('a', 'Yg==', {flag: 'a', encoding: 'base64'}); fs.readFileSync('a', 'latin1')", "éb"),
        ("fs.writeFileSync('a', 'x'.repeat(3e6)); fs.readFileSync('a').length", 3_000_000),
        ("fs.readdirSync('.', {withFileTypes: true}).map((entry) => [entry.name, entry.isFile()])", [["a", True]]),
        ("__codeact_result = Promise.resolve(4); 1", 4),
        ("[['a', 'b'].map(search), await Promise.all(['c'].map(search.async))]", [["a1", "b1"], ["c1"]]),
        ("[search('a', {limit: 2}), search('a', 3)]", ["a2", "a3"]),
    ],
)
def test_what_node_code_expects(source, value):
    def search(text: str, limit: int = 1) -> str:
        return f"{text}{limit}"

    result = js(f"const fs = require('fs');\n{source}", files={"a": b"\xe9"}, tools=[search])
    assert (result.error, result.value) == (None, value)


def test_an_exit_cannot_be_taken_back():
    result = js("try { process.exit(0) } catch { console.log('caught'); process.exit(1) }")
    assert (result.status, result.stdout, js("process.exitCode = 4").exit_code) == ("ok", "", 4)


@pytest.mark.parametrize("source", ["function f() {\n  return 1;\n", "[1, 2,\n3"])
def test_code_that_is_cut_short(source):
    assert js(source).error.startswith("SyntaxError: unexpected end of input")


@pytest.mark.parametrize(
    ("source", "error"),
    [
        ("throw null", "Uncaught null"),
        ("throw undefined", "Uncaught undefined"),
        ("Promise.reject(null); 1", "Uncaught null"),
        ("await Promise.reject()", "Uncaught undefined"),
        ("setTimeout(() => { throw null })", "Uncaught null"),
        ("throw { get a() { throw null } }", "Uncaught: a value that cannot be shown"),
    ],
)
def test_any_value_can_be_thrown(source, error):
    result = js(source)
    assert (result.status, result.error) == ("error", error)


def test_null_is_exhaustion_only_in_the_run_that_exhausted_memory():
    exhaust = "(() => { let o; for (;;) o = {o} })()"
    limits = Limits(memory_bytes=16 << 20)
    assert js(exhaust, limits=limits).status == "out_of_memory"
    session = Sandbox(limits=limits).session(language="js")
    assert session.run(f"try {{ {exhaust} }} catch (error) {{ error === null }}").value is True
    assert session.run("throw null").error == "Uncaught null"


def test_an_error_is_also_data():
    source = "class Odd extends Error {}\nfunction f() {\n  throw new Odd('é'.repeat(9000));\n}\n[1].map(() => f());"
    exception = js(source).exception
    assert (exception.type, exception.message) == ("Odd", "é" * 8000)
    assert [(frame.file, frame.line, frame.function, frame.source) for frame in exception.frames] == [
        ("<code>", 5, "<module>", "[1].map(() => f());"),
        ("<code>", 5, "<anonymous>", "[1].map(() => f());"),
        ("<code>", 3, "f", "throw new Odd('é'.repeat(9000));"),
    ]


@pytest.mark.parametrize(
    ("source", "kind", "lines"),
    [
        ("throw null", "null", []),
        ("throw '\\ud800'", "string", []),
        ("1\nlet = = 2", "SyntaxError", [2]),
        ("\ncallTool('nope')", "ToolError", [2]),
        ("function f() { f() }\nf()", "RangeError", [1] * 50),
    ],
)
def test_the_types_and_frames_of_errors(source, kind, lines):
    exception = js(source).exception
    assert (exception.type, [frame.line for frame in exception.frames]) == (kind, lines)


@pytest.mark.parametrize(
    ("source", "start"),
    [
        ("new Array(2e6).fill(7)", "Array(2000000) [ 7, 7, "),
        (
            "new Array(2e5).fill({ a: 1, b: 'x', c: [1, 2, 3] })",
            "Array(200000) [ { 'a': 1, 'b': 'x', 'c': [ 1, 2, 3 ] }, ",
        ),
        ("({ rows: new Uint8Array(2e6) })", "Object(1) { 'rows': Uint8Array(2000000) [ 0, "),
        ("'x'.repeat(2e7)", "String(20000000) 'xxx"),
        ("new Map([[1, 'x'.repeat(2e7)]])", "Map(1) { 1: String(20000000) 'xxx"),
    ],
)
def test_a_large_last_value_gives_a_preview(source, start):
    session = Sandbox().session(language="js")
    result = session.run(f"var kept = 1; {source}")
    assert (result.status, result.result[: len(start)], session.run("kept").value) == ("ok", start, 1)
    assert len(result.result) < 4000


def test_only_what_is_over_a_limit_is_cut():
    limits = Limits(payload_bytes=1000)
    assert js("'é'.repeat(499)", limits=limits).value == "é" * 499
    assert "This is a preview" in js("'é'.repeat(500)", limits=limits).result
    assert js("new Array(9999).fill({ a: 1, b: undefined })").value == [{"a": 1}] * 9999
    assert "over the limit" in js("return 'é'.repeat(500)", limits=limits).error
