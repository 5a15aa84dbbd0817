import pytest

from wasm_sandbox import Sandbox, Tool


def js(source, **fields):
    return Sandbox().run(source, language="js", **fields)


@pytest.mark.parametrize(
    ("source", "in_node_20"),
    [
        ("Buffer.from('é€😀').toString('base64')", "w6nigqzwn5iA"),
        ("Buffer.from('w6k-_ x', 'base64').toString('hex')", "c3a93eff"),
        ("Buffer.from([251, 255]).toString('base64url')", "-_8"),
        ("Buffer.from('61zz62', 'hex').toString()", "a"),
        ("[Buffer.from('é€', 'latin1').toString('hex'), Buffer.from([233]).toString('ascii')]", ["e9ac", "i"]),
        (
            "[Buffer.from('a€', 'ucs2').toString('hex'), Buffer.from([97, 0, 1]).toString('utf-16le')]",
            ["6100ac20", "a"],
        ),
        (
            "[...Buffer.from('e28261eda080', 'hex').toString()].map((c) => c.codePointAt(0))",
            [65533, 97, 65533, 65533, 65533],
        ),
        (
            "[Buffer.byteLength('é€'), Buffer.isBuffer(Buffer.alloc(0)), Buffer.isBuffer(new Uint8Array(1))]",
            [5, True, False],
        ),
        ("Buffer.concat([Buffer.from('ab'), Uint8Array.of(99)], 4).toString('hex')", "61626300"),
        ("b = Buffer.from('abc'); b.slice(1)[0] = 120; [`${b}`, b.toString('utf8', 1, 2)]", ["axc", "x"]),
        ("b = Buffer.alloc(4, 'ab'); [b.write('é€', 1), b.toString('hex')]", [2, "61c3a962"]),
        ("b = Buffer.from('abcabc'); [b.indexOf('bc', 2), b.lastIndexOf(97, -4), b.includes('x')]", [4, 0, False]),
        (
            "b = Buffer.alloc(7); [b.writeIntBE(-2, 0, 3), b.writeFloatLE(1.5, 3), b.toString('hex')]",
            [3, 7, "fffffe0000c03f"],
        ),
        ("b = Buffer.from('feffffffffffffff', 'hex'); [b.readUint16BE(), `${b.readBigInt64LE()}`]", [65279, "-2"]),
        ("[Buffer.from('a').compare(Buffer.from('b')), Buffer.from('abcd').swap16().toString()]", [-1, "badc"]),
        ("Buffer.from(JSON.parse(JSON.stringify(Buffer.from('a')))).toString()", "a"),
        ("Buffer.alloc(1).writeUInt8(256)", "ERR_OUT_OF_RANGE"),
        ("Buffer.alloc(2).readInt16LE(1)", "ERR_OUT_OF_RANGE"),
        ("Buffer.from('a', 'nope')", "ERR_UNKNOWN_ENCODING"),
        ("Buffer.from(1)", "ERR_INVALID_ARG_TYPE"),
        ("[btoa('é'), atob(' 6Q ')]", ["6Q==", "é"]),
        ("btoa('€')", "InvalidCharacterError"),
        ("atob('*')", "InvalidCharacterError"),
        (
            "new URL(' HTTPS://U:p@Example.COM:443/a/./b/../c d/é?q=a b&r=é#x y').href",
            "https://U:p@example.com/a/c%20d/%C3%A9?q=a%20b&r=%C3%A9#x%20y",
        ),
        (
            "u = new URL('http://h:8080/a?b#c'); [u.origin, u.host, u.hostname, u.port, u.search, u.hash]",
            ["http://h:8080", "h:8080", "h", "8080", "?b", "#c"],
        ),
        (
            "['../x', '/x', '//g', '?x', '#x', ''].map((to) => new URL(to, 'ws://h/a/b?q').href)",
            ["ws://h/x", "ws://h/x", "ws://g/", "ws://h/a/b?x", "ws://h/a/b?q#x", "ws://h/a/b?q"],
        ),
        (
            "['0x7f.1', '[1:0:0:2:0:0:0:3]', '[::1.2.3.4]'].map((h) => new URL(`http://${h}`).host)",
            ["127.0.0.1", "[1:0:0:2::3]", "[::102:304]"],
        ),
        ("['mailto:a@b', 'file:/C|/../a', 's3://B/k'].map((text) => new URL(text).pathname)", ["a@b", "/C:/a", "/k"]),
        ("['a', 'http://', 'http://a:65536', 'http://a b', 'http://1.2.3.256'].some((t) => URL.canParse(t))", False),
        ("new URL('/a')", "ERR_INVALID_URL"),
        (
            "u = new URL('http://h:443'); u.protocol = 'https'; u.pathname = 'a?'; u.hash = 'b'; u.href",
            "https://h/a%3F#b",
        ),
        (
            "u = new URL('http://h?a=1'); u.searchParams.append('b', 'c d&'); JSON.stringify(u)",
            '"http://h/?a=1&b=c+d%26"',
        ),
        ("u = new URL('http://h'); p = u.searchParams; u.search = 'a=%C3%A9+%'; [...p]", [["a", "é %"]]),
        ("p = new URLSearchParams('?b=1&a=2&b=3&c'); p.set('b', 4); p.delete('c'); p.sort(); `${p}`", "a=2&b=4"),
        (
            "p = new URLSearchParams({ a: [1, '~*'] }); [`${p}`, p.get('x'), p.has('a'), p.size]",
            ["a=1%2C%7E*", None, True, 1],
        ),
        ("require('node:url').URL === URL && require('buffer').Buffer === Buffer", True),
        ("a = { list: [] }; a.list.push(a); c = structuredClone(a); [c !== a, c.list[0] === c]", [True, True]),
        ("c = structuredClone(new Map([[1, new Set([new Date(5)])]])); [...c.get(1)][0].getTime()", 5),
        (
            "c = structuredClone([/a/g, 1n, , NaN, Object('s')]); [2 in c, c.map(String).join()]",
            [False, "/a/g,1,,NaN,s"],
        ),
        ("c = structuredClone(new (class P { x = 1; m() {} })()); [c.constructor.name, c.x]", ["Object", 1]),
        (
            "c = structuredClone(new RangeError('m', { cause: 1 })); [c.name, c.message, c.cause]",
            ["RangeError", "m", 1],
        ),
        ("b = new ArrayBuffer(4); c = structuredClone([b, new Int16Array(b, 2)]); c[1].buffer === c[0]", True),
        ("b = new ArrayBuffer(4); [structuredClone(b, { transfer: [b] }).byteLength, b.byteLength]", [4, 0]),
        ("Object.keys(structuredClone(JSON.parse('{\"__proto__\": 1}')))", ["__proto__"]),
        ("structuredClone({ f() {} })", "DataCloneError"),
        ("structuredClone(new WeakMap())", "DataCloneError"),
    ],
)
def test_the_same_as_in_node(source, in_node_20):
    guarded = "try { return eval(source) } catch (e) { return typeof e.code === 'string' ? e.code : e.name }"
    result = js(guarded, inputs={"source": source})
    assert (result.error, result.value) == (None, in_node_20)


def test_a_host_name_that_is_not_ascii_is_refused():
    assert "xn-- form" in js("new URL('http://bücher.example')").error


def test_how_they_are_shown_and_returned():
    source = """const all = [require('fs').readFileSync('a'), new URLSearchParams('a=1')];
    console.log(...all);
    [...all, new URL('http://h')]"""
    result = js(source, files={"a": b"hi"})
    assert result.stdout == "<Buffer 68 69> URLSearchParams { 'a' => '1' }\n"
    assert result.value == [[104, 105], "a=1", "http://h/"]


# It goes through each part of the runner, and names no global.
EXERCISE = """
out("é", [1n, 1.5], {a: /x/}, "%d", bytes.from("é").toString("utf16le"), copy([{a: [1]}]), new url("http://1.1?é").href);
await echo.async([1]);
later(() => missing, 1);
"""
KEEP = "const [out, bytes, copy, url, later] = [console.log, Buffer, structuredClone, URL, setTimeout];"
FIXED = {"undefined", "NaN", "Infinity", "__sandbox__"}


def echo(given):
    return given


@pytest.mark.parametrize("how", ["inputs", "variables", "constants"])
def test_any_global_name_may_be_taken(how):
    names = sorted({*js("Object.getOwnPropertyNames(globalThis)").value} - FIXED - {"__codeact_result"})
    session = Sandbox(tools=[echo]).session(language="js")
    session.run(KEEP)
    keyword = {"variables": "var", "constants": "const"}.get(how)
    taking = "".join(f"{keyword} {name} = 1;" for name in names) if keyword else ""
    inputs = {} if keyword else {name: 1 for name in names if name not in ("callTool", "tools", "ToolError")}
    result = session.run(taking + EXERCISE, inputs=inputs)
    assert result.error.startswith("ReferenceError: missing is not defined")
    assert result.stdout == "é [ 1n, 1.5 ] { a: /x/ } %d ꧃ [ { a: [ 1 ] } ] http://1.0.0.1/?%C3%A9\n"
    assert session.run("[Error, {a: JSON}, 'é']").value == [1, {"a": 1}, "é"]


@pytest.mark.parametrize("name", ["undefined", "NaN"])
def test_an_input_cannot_take_a_fixed_name(name):
    assert js("1", inputs={name: 1}).error == f"TypeError: An input cannot be named {name} in JavaScript"


def test_a_tool_shares_its_name_with_a_built_in():
    tools = [Tool(echo, name=name) for name in ("Error", "JSON", "escape", "URL")]
    session = Sandbox(tools=tools).session(language="js")
    source = "[Error(1), await JSON.async(2), escape(' '), URL(3), new Error('a').message, JSON.parse('4')]"
    assert session.run(source).value == [1, 2, " ", 3, "a", 4]
    assert session.run("escape(' ')", tool_names=[]).value == "%20"
