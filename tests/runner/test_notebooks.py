import pytest

from wasm_sandbox import CodePolicy, Sandbox

ONLY_THE_LIBRARY = "Nothing can be installed in the sandbox. You can import the standard library"


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("%matplotlib inline\n1", 1),
        ("%load_ext autoreload\r\n%autoreload 2\r\n%config A.b = 'it's'\r\n1", 1),
        ("%matplotlib inline\nfrom __future__ import annotations\n1", 1),
        ("# a comment\n\nif True:\n    %matplotlib inline\nreturn 1", 1),
        ("if False:\n\t!wget it's\n\t%cd ..\n1", 1),
        ("%matplotlib inline\n'''\n%time a\n!ls\n'''", "\n%time a\n!ls\n"),
        ("%matplotlib inline\ntime = 4\nf'''{7\n%time}\n!ls'''", "3\n!ls"),
        ("%matplotlib inline\ntime = 4\n[7\n\n# why\n%time, 1\n!= 2]", [3, True]),
        ("%matplotlib inline\ntime = 4\n7 \\\n%time", 3),
        ("%time x = 2  # note\nx", 2),
        ("%time 1, 2  # note", [1, 2]),
        ("x = %time 3 * 2\nx", 6),
        ("%time x = max(1,\n  2)\nx", 2),
        ("def f(a):\n    %time b = a + 1\n    return b\nf(1)", 2),
        ("seen = []\n%timeit -n 10 -r3 seen.append(1)\nseen", [1]),
        ("%%time\nimport asyncio\nawait asyncio.sleep(0, 5)", 5),
        ("%%timeit -n1 x = 2\nx + 1", 3),
        ("%%capture\nprint('hidden')\n!pip install x\n1", 1),
    ],
)
def test_magics_that_are_skipped_or_run(sandbox, code, expected):
    result = sandbox.run(code)
    assert (result.error, result.value, result.stdout) == (None, expected, "")
    assert result.stderr.startswith("Wall time: ") == (
        ("%time" in code and "%matplotlib" not in code) or "%%time" in code
    )


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        ("!ls -l", "os.listdir()"),
        ("files = !ls", "os.listdir()"),
        ("!curl example.com", "no network"),
        ("!make", "Do the work in Python"),
        ("!pip install x && python train.py", "runpy"),
        ("!pip uninstall x", "cannot be changed"),
        ("%cd data", "os.chdir"),
        ("%env A=1", "os.environ"),
        ("%unheard_of", "plain Python"),
        ("%%bash\necho it's", "no shell"),
        ("%%writefile a.py\nprint(1)", "open(path, 'w')"),
        ("%%capture out\nprint(1)", "redirect_stdout"),
        ("t = %timeit -o 1", "timeit module"),
        ("%time for i in []: pass", "%%time"),
    ],
)
def test_other_magics_say_what_to_write(sandbox, code, advice):
    result = sandbox.run(f"x = 1\n{code}")
    assert (result.status, result.stdout) == ("error", "")
    assert advice in result.error.splitlines()[-1]
    assert "line 2" in result.error
    assert "During handling" not in result.error


@pytest.mark.parametrize(
    ("line", "error"), [("1 / 0", "ZeroDivisionError"), ("%time 1 / 0", "Zero"), ("1 +", "Syntax")]
)
def test_errors_keep_their_lines(sandbox, line, error):
    text = sandbox.run(f"!pip install a \\\n  b\n%matplotlib inline\n{line}").error
    assert ("line 4" in text, f"    {line}\n" in text, text.splitlines()[-1].startswith(error)) == (True, True, True)


@pytest.mark.parametrize("code", ["x = '\\0' +\0", "'''", "if 1:\n  a\n b", "% a remark", "!= 1", "f'{", "1_ + €"])
def test_other_syntax_errors_stay_the_compilers(sandbox, code):
    error = sandbox.run(code).error
    assert error.splitlines()[-1].startswith(("SyntaxError", "IndentationError"))
    assert "During handling" not in error


def test_a_cell_magic_ends_with_its_run(sandbox):
    session = sandbox.session()
    assert session.run("%%capture\n1 / 0").status == "error"
    assert session.run("print(1)").stdout == "1\n"


@pytest.mark.parametrize(
    "line",
    [
        "!pip install nope",
        "%pip install -qU 'nope[extra]>=1.0' --index-url https://example.com/simple",
        "! pip3 -q install nope==1.0 > /dev/null 2>&1",
        "!pip install nope>=1 2>&1 | tail -1  # quietly",
        "!python3 -m pip install nope",
        "!{sys.executable} -m pip install nope",
        "!conda install -y -c conda-forge nope=1",
        "%uv pip install nope",
        "pip install nope",
        "name = 'nope'\n!pip install {name}",
        "open('r.txt', 'w').write('nope  # why')\n!pip install -r r.txt",
    ],
)
def test_the_ways_to_ask_for_a_package(sandbox, line):
    result = sandbox.run(f"{line}\n1")
    assert (result.error, result.value) == (None, 1)
    assert result.stdout == f"nope is not available.\n{ONLY_THE_LIBRARY}, and these: tzdata.\n"


def test_pip_says_what_is_there(tmp_path):
    files = {
        "fruit/__init__.py": "",
        "Py_Fruit-1.2.dist-info/METADATA": "Name: Py-Fruit\nVersion: 1.2\n",
        "Py_Fruit-1.2.dist-info/RECORD": "fruit/__init__.py,,\n",
        "yaml.py": "",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    assert Sandbox(packages=[tmp_path]).run("!pip install py-fruit==2 PyYAML sqlite3 numpy").stdout.splitlines() == [
        "py-fruit 1.2 is already available: import fruit. It is the only version here, whether or not it fits ==2.",
        "PyYAML is already available: import yaml.",
        "sqlite3 is already available: import sqlite3.",
        "numpy is not available.",
        f"{ONLY_THE_LIBRARY}, and these: fruit, tzdata, yaml.",
    ]


@pytest.mark.parametrize(
    ("code", "stdout"),
    [
        ("display([1, 2], 'a')", "[1, 2]\n'a'\n"),
        ("from IPython.display import *\nclear_output(); display(Markdown('# A'), HTML('<b>'))", "# A\n<b>\n"),
        (
            "import IPython\nIPython.display.display(IPython.display.JSON([None]), IPython.get_ipython())",
            "[null]\nNone\n",
        ),
        ("from IPython.core.display import display, Latex\ndisplay(Latex('x'))", "x\n"),
        ("class A:\n    def _repr_html_(self): return '<i>'\ndisplay(A())", "<i>\n"),
    ],
)
def test_display(sandbox, code, stdout):
    result = sandbox.run(code)
    assert (result.error, result.stdout) == (None, stdout)


def test_an_image_becomes_a_file(sandbox):
    result = sandbox.run("from IPython.display import Image\ndisplay(Image(b'GIF89a'))")
    assert (result.stdout, dict(result.files)) == ("<Image figure_1.gif>\n", {"figure_1.gif": b"GIF89a"})


def test_the_stand_in_is_not_for_libraries_and_yields_to_ipython(tmp_path):
    (guarded := tmp_path / "guarded.py").write_text("try:\n    import IPython\nexcept ImportError:\n    IPython = None")
    (real := tmp_path / "IPython.py").write_text("real = True")
    assert Sandbox(packages=[guarded]).run("import guarded\nguarded.IPython is None").value is True
    assert Sandbox(packages=[real]).run("import IPython\nIPython.real").value is True


@pytest.mark.parametrize("code", ["%time import os", "!echo it's (\nimport os", "%%timeit -n 1 import os\n1"])
def test_a_policy_sees_imports_among_magics(code):
    assert "Importing os is not allowed" in Sandbox(precheck=CodePolicy(denied_imports=["os"])).run(code).error


@pytest.mark.science
def test_a_notebook_in_the_scientific_guest():
    code = """%matplotlib inline
!pip install scikit-learn
from IPython.display import display
import matplotlib.pyplot as plt
figure, axes = plt.subplots()
axes.plot([1, 2])
display(figure)
"""
    result = Sandbox(guest="science").run(code)
    first, *_, last = result.stdout.splitlines()
    assert (result.error, last, list(result.files)) == (None, "<Figure figure_1.png>", ["figure_1.png"])
    assert first.endswith("is already available: import sklearn.")
