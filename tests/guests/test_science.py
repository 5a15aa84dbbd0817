import re
from pathlib import Path

import pytest
from support import python

from wasm_sandbox import Sandbox, Tool, Toolbox
from wasm_sandbox.engine.pages import written_pages
from wasm_sandbox.engine.spares import Spares
from wasm_sandbox.guests.science import DRIVER
from wasm_sandbox.integrations.code.description import MCP_BUDGET, describe_tool
from wasm_sandbox.prompt import environment_text

science = pytest.mark.science
TABLE = "import numpy as np, pandas as pd, matplotlib.pyplot as plt\nt = pd.DataFrame({'k': ['x', 'y', 'x'], 'v': [1, None, 3]})\n"


@pytest.fixture
def sandbox():
    return Sandbox(
        guest="science", preload=["pandas", "matplotlib.pyplot"], tools=[Tool(lambda given: given, name="echo")]
    )


@science
@pytest.mark.parametrize(
    ("code", "value"),
    [
        ("t[1:]", [{"index": 1, "k": "y", "v": None}, {"index": 2, "k": "x", "v": 3.0}]),
        ("t[:1]", [{"k": "x", "v": 1.0}]),
        (
            "[pd.Series({2020: 5, 2021: 6}), pd.Series([3, 9, 5]).nlargest(2)]",
            [{"2020": 5, "2021": 6}, {"1": 9, "2": 5}],
        ),
        ("[pd.Series([5]).rename_axis('y'), np.longdouble(1)]", [{"0": 5}, 1.0]),
        ("t.groupby('k').sum()", [{"k": "x", "v": 4.0}, {"k": "y", "v": 0.0}]),
        ("t.groupby('k').agg({'v': ['max']})[:1]", [{"k": "x", "v max": 3.0}]),
        (
            "[t.k.value_counts(), t.v, t.columns, t.dtypes['v']]",
            [{"x": 2, "y": 1}, [1.0, None, 3.0], ["k", "v"], "float64"],
        ),
        (
            "[np.eye(2, dtype=int), np.float32(0.5), np.True_, np.datetime64('2024-01-02'), pd.NaT]",
            [[[1, 0], [0, 1]], 0.5, True, "2024-01-02", None],
        ),
        ("echo([np.int64(1), t.v.sum()])", [1, 4.0]),
        ("t.to_excel('a.xlsx'); pd.read_excel('a.xlsx').shape", [3, 3]),
    ],
)
def test_values(sandbox, code, value):
    result = sandbox.run(TABLE + code)
    assert (result.error, result.value) == (None, value)


@science
@pytest.mark.parametrize(
    ("code", "value", "files"),
    [
        ("t.plot(); 1", 1, ["figure_1.png"]),
        ("{'total': 3}, t.plot().figure", [{"total": 3}, "figure_1.png"], ["figure_1.png"]),
        ("f, a = plt.subplots(2); f.savefig('a.png'); {'chart': (f, a)}", {"chart": "a.png"}, ["a.png"]),
        ("t.hist()", "figure_1.png", ["figure_1.png"]),
        ("t.plot()", "figure_1.png", ["figure_1.png"]),
        ("plt.plot([1]); plt.show(); plt.bar([1], [2])", "figure_2.png", ["figure_1.png", "figure_2.png"]),
        ("plt.plot([1]); plt.savefig('mine.png'); plt.show(); 1", 1, ["mine.png"]),
    ],
)
def test_figures(sandbox, code, value, files):
    result = sandbox.run(TABLE + code)
    assert (result.value, sorted(result.files), result.stderr) == (value, files, "")
    assert all(content.startswith(b"\x89PNG") for content in result.files.values())


@science
def test_numpy_is_reseeded_unless_the_code_seeded_it(sandbox):
    assert len({sandbox.run(TABLE + "np.random.rand()").value for _ in range(3)}) == 3
    session = sandbox.session()
    session.run(TABLE + "np.random.seed(0)")
    assert session.run("np.random.rand()").value == 0.5488135039273248


@science
def test_a_later_run_can_change_a_figure_and_return_it(sandbox):
    session = sandbox.session()
    session.run(TABLE + "figure, axes = plt.subplots()")
    result = session.run("axes.set_title('x'); figure")
    assert (result.value, list(result.files)) == ("figure_2.png", ["figure_2.png"])


@science
def test_a_traceback_has_only_the_codes_lines(sandbox):
    assert "pandas" not in sandbox.run(TABLE + "t['missing']").error


@science
def test_every_package_that_it_holds_is_named_to_the_model_and_in_the_docs(sandbox):
    code = (
        "import os; [name.split('-')[0] for name in os.listdir(os.path.dirname(os.__file__)) if '.dist-info' in name]"
    )
    held = {name.replace("_", "-") for name in sandbox.run(code).value} | {"bs4"}
    assert set(DRIVER.packages) == held
    docs = (Path(__file__).parents[2] / "docs" / "guests.md").read_text(encoding="utf-8")
    for text in (environment_text(sandbox.describe()), docs):
        assert held <= set(re.findall(r"[\w-]+", text))


@pytest.mark.parametrize(("tool_count", "last_named"), [(0, "webencodings"), (200, "tabulate")])
def test_the_packages_fit_an_mcp_description(tool_count, last_named):
    toolbox = Toolbox([Tool(lambda: 1, name=f"tool_{number}") for number in range(tool_count)])
    info = Sandbox(guest="science").describe()
    text = describe_tool(info, toolbox, state="", files=(), notice="", budget=MCP_BUDGET).text
    assert len(text) <= MCP_BUDGET
    assert ", ".join(DRIVER.packages[: DRIVER.packages.index(last_named) + 1]) in text


@science
def test_preloaded_pandas_has_done_its_lazy_imports(sandbox):
    code = "import sys; before = set(sys.modules)\n" + TABLE + "str(t.groupby('k').v.sum()), str(t)\n"
    assert sandbox.run(code + "sorted(set(sys.modules) - before)").value == []


@science
def test_an_instance_that_ran_pandas_is_reused_and_equals_the_image(sandbox, monkeypatch):
    if written_pages(0, 0) is None:
        pytest.skip("this system cannot tell which pages were written, so it never reuses an instance")
    sandbox.run("1")
    guest = sandbox._environment.load("python")
    monkeypatch.setattr(guest, "spares", spares := Spares(guest.program, guest.image))
    assert sandbox.run(TABLE + "print(t.describe()); t.merge(t).groupby('k').v.sum()").is_success
    sandbox.close()
    instance = spares.take()
    try:
        assert instance.fuel_used
        assert instance.memory.read(0, instance.memory.size) == guest.image.memory
        assert instance.get_globals() == guest.image.globals
    finally:
        instance.close()


def test_errors_say_what_to_install(tmp_path):
    assert 'guest="science"' in Sandbox().run("import pandas").error
    finished = python(
        "import wasm_sandbox; wasm_sandbox.Sandbox(guest='science').run('1')",
        env={"WASM_SANDBOX_CACHE": str(tmp_path / "cache")},
    )
    assert "wasm-sandbox prepare --guest science" in finished.stderr
