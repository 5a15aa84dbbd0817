"""Generated programs, with top-level `return`, `await`, tools and a last expression, all of which the runner rewrites.

Oracle: output, result and the type of an error are those of native CPython, running the same lines as a function.
"""

import ast
import asyncio
import io
import textwrap
import warnings
from contextlib import redirect_stdout

from harness import host_stays_sound
from hypothesis import given
from hypothesis import strategies as st

from wasm_sandbox import Sandbox

ATOMS = st.sampled_from(["a", "b", "0", "1", "-7", "2 ** 40", "'é'", "[1, 2]", "1.5", "None", "'a = ;'", "'return'"])
FORMS = [
    "({} + {})",
    "({} // {})",
    "({} if {} else a)",
    "[{}, {}]",
    "({} == {})",
    "str({})[:3]",
    "double({})",
    "(a := {})",
]
FORMS += [
    "(await double({}))",
    "(await asyncio.gather(double({}), double({})))",
    "sum(x for x in [{}])",
    "(\n{}\n)",
    "f'{{a!r:>4}}'",
]
EXPRESSIONS = st.recursive(
    ATOMS,
    lambda inner: st.builds(lambda form, x, y: form.format(x, y), st.sampled_from(FORMS), inner, inner),
    max_leaves=3,
)
SIMPLE = [
    "print({})",
    "a = {}",
    "b = {}",
    "{}",
    "return {}",
    "b = 2; {}",
    "raise ValueError({})",
    "{}  # x = 1",
    "break",
    "continue",
]
BLOCKS = [
    "if {test}:\n{0}\nelse:\n{1}",
    "for b in range(2):\n{0}\nelse:\n{1}",
    "try:\n{0}\nexcept Exception:\n{1}",
    "try:\n{0}\nfinally:\n{1}",
    "with contextlib.suppress(TypeError, ValueError):\n{0}",
    "match {test}:\n case 1:\n{0}\n case _:\n{1}",
]


def compound(inner):
    blocks = st.lists(inner, min_size=1, max_size=2).map(lambda lines: textwrap.indent("\n".join(lines), "  "))
    return st.builds(
        lambda form, test, x, y: form.format(x, y, test=test), st.sampled_from(BLOCKS), EXPRESSIONS, blocks, blocks
    )


STATEMENTS = st.recursive(st.builds(str.format, st.sampled_from(SIMPLE), EXPRESSIONS), compound, max_leaves=5)
START = "import asyncio, contextlib\na, b = 1, 2\n"


def double(value):
    return [value, value]


async def awaited_double(value):
    return double(value)


def native(source):
    body = source.replace("await double", "await awaited_double")
    tree = ast.parse("async def main():\n global a, b\n" + textwrap.indent(body, " "))
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "gather":
            for call in node.args:
                call.func.id = "awaited_double"
    if isinstance(last := tree.body[0].body[-1], ast.Expr):
        tree.body[0].body[-1] = ast.copy_location(ast.Return(last.value), last)
    scope = {"double": double, "awaited_double": awaited_double}
    exec(compile(tree, "native", "exec"), scope)
    return asyncio.run(scope["main"]())


@given(
    st.lists(STATEMENTS, min_size=1, max_size=4), st.sampled_from(["\n", "\r\n"]), st.sampled_from(["", "\n", "\n\n  "])
)
def test_programs(statements, newline, end):
    source, value, error = START + "\n".join(statements), None, None
    with redirect_stdout(io.StringIO()) as stdout, warnings.catch_warnings(action="ignore"):
        try:
            value = native(source)
        except Exception as raised:
            error = type(raised).__name__
    with host_stays_sound(), Sandbox(tools=[double]) as sandbox:
        result = sandbox.run((source + end).replace("\n", newline))
    failure = result.error and result.error.splitlines()[-1].partition(":")[0]
    assert (result.stdout, repr(result.value), failure) == (stdout.getvalue(), repr(value), error)
