import json

import pytest

from wasm_sandbox import ProcessExecutor, Sandbox
from wasm_sandbox.prompt import result_text

science = pytest.mark.science
OPTIONS = {"guest": "science", "preload": ["pandas", "matplotlib.pyplot"]}
PANDAS = "import numpy as np, pandas as pd\n"
SMALL = "pd.DataFrame({'k': ['x', 'y'], 'v': [1 / 3, None]})"
SMALL_SHOWN = "DataFrame of shape (2, 2):\nindex | k (str) | v (float64)\n0 | x | 0.3333333333333333\n1 | y | nan"


def run(code):
    result = Sandbox(**OPTIONS).run(PANDAS + code)
    assert result.error is None
    return result


def seen(result):
    return json.loads(result_text(result))["result"]


@science
def test_a_model_sees_the_table_and_a_program_gets_the_rows():
    result = run(SMALL)
    assert seen(result) == result.preview == SMALL_SHOWN
    assert result.value == json.loads(result.result) == [{"k": "x", "v": 1 / 3}, {"k": "y", "v": None}]
    assert not result.truncated


@science
@pytest.mark.parametrize(
    ("code", "shown"),
    [
        (f"{SMALL}.groupby('k').v.sum()[1:]", "Series of shape (1,):\nk | v (float64)\ny | 0.0"),
        (
            f"{SMALL}.assign(n=1).set_index(['k', 'n'])[1:]",
            "DataFrame of shape (1, 1):\nk | n | v (float64)\ny | 1 | nan",
        ),
        (f"{SMALL}[:0]", "DataFrame of shape (0, 2):\nindex | k (str) | v (float64)"),
        (
            "pd.Series(['a|b', 'a\\nb', 'a ', '', '中', [1]])",
            "Series of shape (6,):\nindex | value (object)\n0 | 'a|b'\n1 | 'a\\nb'\n2 | 'a '\n3 | ''\n4 | 中\n5 | [1]",
        ),
        (
            "pd.DataFrame([[1.0, 2.0]], columns=['a', 'a'])",
            "DataFrame of shape (1, 2):\nindex | a (float64) | a (float64)\n0 | 1.0 | 2.0",
        ),
    ],
)
def test_small_tables(code, shown):
    assert run(code).preview == shown


@science
@pytest.mark.parametrize(("rows", "is_cut"), [(3000, False), (200_000, True)])
def test_a_long_table_shows_both_ends(rows, is_cut):
    result = run(f"pd.DataFrame({{'v': np.arange({rows}) / 2}})")
    lines = seen(result).splitlines()
    assert lines[:3] == [f"DataFrame of shape ({rows}, 1), shown in part:", "index | v (float64)", "0 | 0.0"]
    assert (lines[12], lines[17]) == ("...", f"{rows - 1} | {(rows - 1) / 2}")
    assert result.truncated == is_cut and (is_cut or len(result.value) == rows)


@science
def test_a_wide_table_names_the_columns_that_it_leaves_out():
    shown = run("pd.DataFrame(np.tile(np.arange(100.0), (100, 1))).add_prefix('c')").preview
    _, heading, row, *_, others = shown.splitlines()
    assert "c14 (float64) | ... | c95 (float64)" in heading and "14.0 | ... | 95.0" in row
    assert others == "The other columns: " + ", ".join(f"c{number}" for number in range(15, 95))


@science
def test_long_cells_are_cut_only_if_they_must_be():
    assert "x" * 3000 in run("pd.Series(['x' * 3000])").preview
    shown = run("pd.DataFrame([['x' * 500] * 40] * 20)").preview
    assert len(shown) <= 4000 and "\n19 | xxx" in shown and "x" * 51 not in shown


@science
def test_a_named_result_stays_json_until_it_is_too_long_to_read():
    assert run(f"return {SMALL}").preview is None
    assert seen(run("return pd.Series(range(5000))")).startswith("Series of shape (5000,), shown in part")


@science
def test_a_preview_comes_from_another_process_and_lasts_one_run():
    with ProcessExecutor(**OPTIONS) as executor:
        session = executor.session()
        assert session.run(PANDAS + SMALL).preview == SMALL_SHOWN
        assert session.run("1").preview is None


@science
def test_a_smolagents_model_sees_the_table():
    from wasm_sandbox.integrations.smolagents import SandboxPythonExecutor

    assert SandboxPythonExecutor(Sandbox(**OPTIONS))(PANDAS + SMALL).output == SMALL_SHOWN


def test_the_host_bounds_a_guests_table_and_drops_it_after_an_error(sandbox):
    send = "import sys\nsys.modules['_sandbox.channel'].send(10, body=b'\\xff' + b'x' * 100_000)\n"
    assert sandbox.run(send + "1").preview == "\ufffd" + "x" * 7999
    assert sandbox.run(send + "1 / 0").preview is None
