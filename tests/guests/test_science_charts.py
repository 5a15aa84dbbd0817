import io
import json
import re

import pytest
from PIL import Image

from wasm_sandbox import Sandbox
from wasm_sandbox.guests.science import DRIVER
from wasm_sandbox.prompt import result_text

science = pytest.mark.science
OPTIONS = {"guest": "science", "preload": ["pandas", "matplotlib.pyplot"]}
# Pairs from one block of Unicode, whose boxes would look alike: simplified, traditional, kana and hangul.
LETTERS = "销额臺灣ひら한국"
DRAW = """
import matplotlib.pyplot as plt
{setting}
for number, label in enumerate(labels):
    figure = plt.figure(figsize=(1, 0.5))
    figure.text(0.1, 0.3, label, weight="bold")
    figure.savefig(f"{{number}}.png")
"""
PLOTLY = "import plotly.graph_objects as go\nf = go.Figure(go.Bar(x=['</script>'], y=[4711]))\n"


@science
@pytest.mark.parametrize(
    ("setting", "label"),
    [
        ("", "{}"),
        ("", "{} $m^2$"),
        ("import seaborn; seaborn.set_theme()", "{}"),
        ("plt.style.use('classic')", "{} $m^2$"),
        ("plt.rcParams['font.sans-serif'] = ['SimHei']", "{}"),
        ("plt.rc('font', family='Malgun Gothic')", "{}"),
    ],
)
def test_each_cjk_letter_has_its_own_picture(setting, label):
    result = Sandbox(**OPTIONS).run(DRAW.format(setting=setting), inputs={"labels": list(map(label.format, LETTERS))})
    assert (result.error, result.stderr) == (None, "")
    assert len({Image.open(io.BytesIO(content)).tobytes() for content in result.files.values()}) == len(LETTERS)


@science
def test_a_saved_session_goes_on_drawing_with_the_font():
    sandbox = Sandbox(**OPTIONS)
    session, code = sandbox.session(), DRAW.format(setting="")
    assert session.run(code, inputs={"labels": ["한"]}).is_success
    result = sandbox.load(session.save(compact=True)).run(code, inputs={"labels": ["臺"]})
    assert result.files["0.png"] == sandbox.run(code, inputs={"labels": ["臺"]}).files["0.png"]


@science
@pytest.mark.parametrize("label", ["销售额", "값 $m^2$"])
def test_without_the_font_a_model_is_told_how_to_get_it(monkeypatch, label):
    monkeypatch.setattr(DRIVER, "extras", tuple)
    code = DRAW.format(setting="import warnings; warnings.simplefilter('ignore')") + "print('done')"
    report = json.loads(result_text(Sandbox(**OPTIONS).run(code, inputs={"labels": [label]})))
    assert report["stdout"] == "done\n" and report["stderr"].count("wasm-sandbox[cjk]") == 1


@science
def test_the_font_leaves_other_charts_as_they_were(monkeypatch):
    code, with_font = "import matplotlib.pyplot as plt\nplt.plot([1, -2]); plt.title('Łódź')", Sandbox(**OPTIONS)
    monkeypatch.setattr(DRIVER, "extras", tuple)
    assert with_font.run(code).files["figure_1.png"] == Sandbox(**OPTIONS).run(code).files["figure_1.png"]


@science
@pytest.mark.parametrize(
    ("code", "value", "count"),
    [
        ("f", "figure_1.html", 1),
        ("f.show(); 1", 1, 1),
        ("display(f)", None, 1),
        ("f.show(); {'charts': [f]}", {"charts": ["figure_1.html"]}, 1),
        ("f.show(); f.update_layout(title='b')", "figure_2.html", 2),
        ("import pandas as pd, plotly.express as px\npx.bar(pd.DataFrame({'4711': [1]}))", "figure_1.html", 1),
    ],
)
def test_a_plotly_figure_is_a_page_that_holds_its_script(code, value, count):
    result = Sandbox(guest="science", packages=["plotly"], preload=["pandas", "plotly.express"]).run(PLOTLY + code)
    assert (result.error, result.value, result.stderr) == (None, value, "")
    assert sorted(result.files) == [f"figure_{number + 1}.html" for number in range(count)]
    for page in result.files.values():
        library, _, call = page.decode().rpartition("Plotly.newPlot(")
        assert "plotly.js v" in library and not re.search(r"<script[^<>]* src=", library)
        assert "4711" in call and call.count("</script>") == 1


@science
def test_what_plotly_cannot_do_names_a_way_round():
    sandbox = Sandbox(guest="science", packages=["plotly"], preload=["pandas", "plotly.express"])
    assert "fig.show()" in sandbox.run(PLOTLY + "f.write_image('a.png')").error
    assert Sandbox(**OPTIONS).run(PLOTLY).error.endswith("draw the chart in another way.")
