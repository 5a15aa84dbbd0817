"""The scientific guest's numbers, against those of the same libraries on this machine."""

import ast
import json
import math
import platform
from functools import cache
from pathlib import Path

import pytest
from support import python

from wasm_sandbox import Limits, Sandbox

pytestmark = pytest.mark.science
CASES = Path(__file__).with_name("numbers")
IMPORTS = {
    "numpy": "",
    "pandas": "",
    "scipy": "from scipy import cluster, integrate, interpolate, linalg, ndimage, optimize, signal, sparse, spatial, special, stats",
    "sklearn": "from sklearn import cluster as clustering, datasets, decomposition, ensemble, feature_selection, impute, linear_model, metrics, mixture, model_selection, naive_bayes, neighbors, preprocessing, svm, tree, utils\nfrom sklearn.feature_extraction import text",
}


@cache
def sandbox():
    return Sandbox(
        guest="science",
        preload=["pandas"],
        limits=Limits(timeout=300, fuel=10**13, memory_bytes=1 << 30, output_bytes=1 << 24),
    )


def run(code):
    return sandbox().run("import numpy as np, pandas as pd\n" + code)


def expressions(library):
    """A line that is a tuple holds several, which run in order."""
    for statement in ast.parse((CASES / f"{library}.txt").read_text()).body:
        yield from map(
            ast.unparse, statement.value.elts if isinstance(statement.value, ast.Tuple) else [statement.value]
        )


def program(library):
    pieces = [
        "import json, math",
        IMPORTS[library],
        *((CASES / name).read_text() for name in ("setup.txt", "describe.txt")),
    ]
    for expression in expressions(library):
        pieces.append(f"try: print(json.dumps(describe({expression})))")
        pieces.append("except Exception as error: print(json.dumps({'error': repr(error)}))")
    return "\n".join(pieces)


def is_same(ours, native):
    if isinstance(native, float) and isinstance(ours, float):
        return math.isclose(ours, native, rel_tol=1e-6, abs_tol=1e-9)
    if isinstance(native, list) and isinstance(ours, list):
        return len(ours) == len(native) and all(map(is_same, ours, native))
    # An error matches nothing, so an expression that cannot run is noticed.
    return ours == native and not isinstance(native, dict)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the guest follows Linux on x86-64")
@pytest.mark.parametrize("library", IMPORTS)
def test_values_and_dtypes_are_those_of_a_64_bit_machine(library):
    native, ours = python(program(library)), sandbox().run(program(library))
    assert (native.returncode, ours.error) == (0, None), native.stderr
    rows = zip(expressions(library), ours.stdout.splitlines(), native.stdout.splitlines(), strict=True)
    differences = [
        f"{code}\n  {a[:300]}\n  {b[:300]}" for code, a, b in rows if not is_same(json.loads(a), json.loads(b))
    ]
    assert not differences, "\n".join(differences)


def test_the_comparison_sees_a_wrong_value_and_a_wrong_type():
    right = ["array", "int64", [1], ["int 4000000000", 0.5]]
    assert is_same(right, json.loads(json.dumps(right)))
    assert not is_same(["array", "int32", *right[2:]], right)
    assert not is_same([*right[:3], ["int 4000000001", 0.5]], right)
    assert not is_same([*right[:3], ["int 4000000000", 0.5001]], right)


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        ("np.arange(3)[np.array([2**32 + 1])]", "past 2**31 - 1"),
        ("np.arange(3)[np.full(100_000, 2**32 + 1)]", "past 2**31 - 1"),
        ("np.arange(3)[np.array([2**32 - 1], np.uint32)]", "past 2**31 - 1"),
        ("np.eye(3)[np.r_[np.zeros(100_000, int), 2**32], 0]", "past 2**31 - 1"),
        ("np.zeros(3)[np.array([2**32])] = 1", "past 2**31 - 1"),
        ("np.add.at(np.zeros(3), np.array([2**32]), 1)", "past 2**31 - 1"),
        ("np.arange(3).flat[np.array([2**32])]", "past 2**31 - 1"),
        ("np.unravel_index(np.array([2**32]), (2, 2))", "past 2**31 - 1"),
        ("a = eval('np.argsort([[2, 1]])')\na[[0], [0]] = np.array([2**32])", "past 2**31 - 1"),
        ("np.arange(3).take(np.array([2**32], np.uint64))", "past 2**31 - 1"),
        ("np.repeat([1], np.array([2**32 + 2]))", "past 2**31 - 1"),
        ("np.bincount(np.array([2**32]))", "past 2**31 - 1"),
        ("pd.Series([1, 2]).take(np.array([2**32]))", "past 2**31 - 1"),
        ("a = eval('np.argsort([2, 1])')\na *= 10**10", "past 2**31 - 1"),
        ("np.add.at(eval('np.argsort([2, 1])'), [0, 0], 2**30)", "past 2**31 - 1"),
        ("np.random.geometric(1e-12, 5)", "default_rng().geometric"),
        ("np.random.negative_binomial(5, 1e-11, 5)", "default_rng().negative_binomial"),
        ("np.random.poisson(1e10)", "too large"),
        ("np.random.binomial(10**10, 0.5)", "too large"),
        ("np.random.binomial(np.array([2**32 + 5]), 0.5)", "past 2**31 - 1"),
        ("np.ravel_multi_index(([99_999], [99_999]), (100_000, 100_000))", "larger than the maximum"),
        ("with np.errstate(invalid='raise'): np.array([np.nan]).astype(int)", "FloatingPointError"),
    ],
)
def test_what_cannot_match_fails(code, advice):
    result = run(code)
    assert result.status == "error" and advice in result.error


def test_a_float_that_fits_no_integer_warns():
    assert "invalid value encountered in cast" in run("np.array([np.nan]).astype(int)").stderr
    assert run("np.array([-(2.0**63), 2.0**31]).astype(int), np.array([-(2.0**31)]).astype('i4')").stderr == ""


def test_code_that_asks_for_floating_point_errors_is_told_that_there_are_none():
    assert "np.isfinite" in run("np.seterr(all='raise')").stderr
    assert "np.isfinite" in run("with np.errstate(divide='raise'): pass").stderr
    assert run("with np.errstate(divide='ignore'): pd.Series([1.0]).describe()").stderr == ""


@pytest.mark.parametrize(
    "write",
    [
        "np.asarray(a)[0] = 9",
        "a.reshape(-1)[0] = 9",
        "np.split(a, 1)[0][0] = 9",
        "np.atleast_1d(a, a)[1][0] = 9",
        "(lambda: a)()[0] = 9",
        "held = [a]; (lambda: held)()[0][0] = 9",
        "held = (a,); (lambda: held)()[0][0] = 9",
    ],
)
def test_a_write_through_a_view_of_an_index_array_is_not_lost(write):
    # `eval` hands its result over unseen, so this one is still 32 bits wide.
    assert run(f"a = eval('np.argsort([2, 1])')\n{write}\na.itemsize, a").value == [4, [9, 0]]


def test_rewritten_code_means_what_it_did():
    code = """
import collections, dataclasses, typing
class Base:
    size_ = 1
    def grow(self): return self.size_
class Child(Base):
    def grow(self): return super().grow() + super().size_
@dataclasses.dataclass(frozen=True)
class Point:
    x: typing.Annotated[int, np.dtype("i4")] = dataclasses.field(default=3)
def seen(): word = 1; return sorted(locals())
match 1:
    case Child.size_.real: matched = True
groups = collections.defaultdict(list)
groups.setdefault("a", []).append(np.argmax([1, 2]))
counts = collections.Counter(a=1)
Child().grow(), Point().x, seen(), matched, groups, f"{np.argmax([1, 2])=}", (lambda: counts)() is counts
"""
    assert run(code).value == [2, 3, ["word"], True, {"a": [1]}, "np.argmax([1, 2])=np.int64(1)", True]
    assert run("np.missing_").error.endswith("AttributeError: module 'numpy' has no attribute 'missing_'")


def test_a_call_may_return_what_only_poses_as_a_container():
    code = """
import weakref
from unittest import mock
class Rows(list): pass
rows = Rows([1])
proxy, fake = lambda: weakref.proxy(rows), lambda kind: mock.Mock(spec=kind)
len(proxy()), [isinstance(fake(kind), kind) for kind in (list, dict, pd.DataFrame)]
"""
    assert run(code).value == [1, [True] * 3]


def test_a_plain_loop_does_not_pay_for_a_search_of_each_result():
    loop = """
class Grid:
    def near(self, x): return [(x, 1), (x, 2), (x, 3), (x, 4)]
grid = Grid()
for x in range(100_000): cells = grid.near(x)
"""
    assert run(loop).usage.fuel < 4 * run(f"exec({loop!r})").usage.fuel


def test_a_module_of_the_user_gets_wide_indexes_and_its_own_errors():
    files = {"ranks.py": "\ufeffimport numpy\r\nkind = numpy.argsort([2, 1]).dtype.name", "broken.py": "numpy = ("}
    assert sandbox().run("import ranks\nranks.kind", files=files).value == "int64"
    error = sandbox().run("import broken", files=files).error
    assert "SyntaxError: '(' was never closed" in error and "broken.py" in error and "runner" not in error


def test_it_holds_without_preloading_and_in_a_module_of_the_user():
    files = {
        "report.py": "import numpy\ntotal = numpy.arange(100_001).sum()\nsquare = numpy.bincount([0] * 100_000) ** 2"
    }
    result = Sandbox(guest="science").run("import report\nreport.total, report.square", files=files)
    assert result.value == [5_000_050_000, [10**10]]


def test_a_chain_of_calls_that_is_too_deep_to_rewrite_still_runs():
    chain = "np.arange(100_001)" + ".ravel()" * 80 + ".sum()"
    assert run(chain).value == 5_000_050_000
    files = {"deep.py": f"import numpy as np\ntotal = {chain}"}
    assert sandbox().run("import deep\ndeep.total", files=files).value == 5_000_050_000
