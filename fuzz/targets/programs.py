"""Generated programs, with top-level `return`, `await`, tools and a last expression, all of which the runner rewrites.

Oracle: output, result and the type of an error are those of native CPython, running the same lines as a function.
"""

import ast
import asyncio
import io
import textwrap
import warnings
from contextlib import redirect_stdout

from choices import Choices, random_inputs

from targets._host import host_stays_sound
from wasm_sandbox import Sandbox

COVERS = []
FAULTS = [
    ("python_wasm/runner/code/returns.py", "if leave and isinstance(statement, _LOOPS):", "if False:"),
    ("wasm_sandbox/guests/channel.py", "self._drain(self.addresses.stdout, self._world.stdout)", "pass"),
]
LONGEST, QUICK_CASES = 64, 60

ATOMS = ["a", "b", "0", "1", "-7", "2 ** 40", "'é'", "[1, 2]", "1.5", "None", "'a = ;'", "'return'", "f'{a!r:>4}'"]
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
FORMS += ["(await double({}))", "(await asyncio.gather(double({}), double({})))", "sum(x for x in [{}])", "(\n{}\n)"]
SIMPLE = ["print({})", "a = {}", "b = {}", "{}", "return {}", "b = 2; {}", "raise ValueError({})", "{}  # x = 1"]
SIMPLE += ["break", "continue"]
BLOCKS = [
    "if {test}:\n{0}\nelse:\n{1}",
    "for b in range(2):\n{0}\nelse:\n{1}",
    "try:\n{0}\nexcept Exception:\n{1}",
    "try:\n{0}\nfinally:\n{1}",
    "with contextlib.suppress(TypeError, ValueError):\n{0}",
    "match {test}:\n case 1:\n{0}\n case _:\n{1}",
]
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


def seeds():
    return random_inputs(50, LONGEST)


def expression(choices, depth=0):
    if depth == 2 or not choices.one_in(3):
        return choices.pick(ATOMS)
    return choices.pick(FORMS).format(expression(choices, depth + 1), expression(choices, depth + 1))


def statement(choices, depth=0):
    if depth == 3 or not choices.one_in(2 + depth):
        return choices.pick(SIMPLE).format(expression(choices))
    form, test = choices.pick(BLOCKS), expression(choices)
    blocks = ("\n".join(statement(choices, depth + 1) for _ in range(1 + choices.flag())) for _ in range(2))
    return form.format(*(textwrap.indent(block, "  ") for block in blocks), test=test)


def check(data):
    choices = Choices(data)
    newline, end = choices.pick(("\n", "\r\n")), choices.pick(("", "\n", "\n\n  "))
    statements = [statement(choices) for _ in range(1 + choices.below(4))]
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
