import io
import zipfile

import openpyxl
import pytest

from wasm_sandbox import Limits, Sandbox, SetupError, UsageError
from wasm_sandbox.guests import environment


def wheel(folder, name, files, requires=()):
    path = folder / f"{name}-1.0-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as archive:
        lines = [f"Name: {name}", "Version: 1.0", *(f"Requires-Dist: {item}" for item in requires)]
        for member, content in {f"{name}-1.0.dist-info/METADATA": "\n".join(lines), **files}.items():
            archive.writestr(member, content)
    return path


def run(code, **options):
    with Sandbox(**options) as sandbox:
        result = sandbox.run(code)
    assert result.is_success, result.error
    return result


@pytest.mark.slow
def test_sympy():
    code = "from sympy import *\nx = symbols('x')\n[str(integrate(x * exp(x), x)), str(solve(x**2 - 2, x))]"
    assert run(code, packages=["sympy"], preload=["sympy"]).value == ["(x - 1)*exp(x)", "[-sqrt(2), sqrt(2)]"]


@pytest.mark.parametrize("preload", [[], ["sympy"]])
def test_sympy_does_not_defeat_a_guard_around_ctypes(preload):
    code = "import sympy\ntry: import ctypes\nexcept ImportError: return str(sympy.sqrt(8))"
    assert run(code, packages=["sympy"], preload=preload).value == "2*sqrt(2)"


def test_jinja2_whose_dependency_falls_back_on_pure_python():
    code = "import jinja2\njinja2.Template('{% for x in xs %}{{ x }}{% endfor %}', autoescape=True).render(xs=['<', 1])"
    assert run(code, packages=["Jinja2"]).value == "&lt;1"


def test_dateutil():
    code = "from dateutil import parser, relativedelta, tz\n(parser.parse('31 Jan 2024') + relativedelta.relativedelta(months=6)).replace(tzinfo=tz.gettz('Europe/Oslo'))"
    assert run(code, packages=["python_dateutil"]).value == "2024-07-31T00:00:00+02:00"


def test_openpyxl():
    code = "import openpyxl\nbook = openpyxl.Workbook()\nbook.active.append(['北京', 9])\nbook.save('a.xlsx')\nopenpyxl.load_workbook('a.xlsx').active['B1'].value"
    result = run(code, packages=["openpyxl"])
    assert result.value == 9
    assert openpyxl.load_workbook(io.BytesIO(result.files["a.xlsx"])).active["A1"].value == "北京"


def test_wheels_with_their_dependencies_data_and_metadata(tmp_path):
    requires = ["inner", "et_xmlfile", "absent; sys_platform == 'linux'", "absent; extra == 'more'"]
    files = {
        "outer/__init__.py": "import inner, et_xmlfile",
        "outer/data.txt": "hi",
        "outer/broken.py": "def",
        "../escape.py": "",
    }
    packages = [
        wheel(tmp_path, "outer", files, requires),
        wheel(tmp_path, "inner", {"inner-1.0.data/purelib/inner.py": ""}),
    ]
    code = "import os, outer\nfrom importlib import metadata, resources\n[resources.read_text(outer, 'data.txt'), metadata.version('outer'), os.path.exists(outer.__cached__)]"
    assert run(code, packages=packages).value == ["hi", "1.0", True]
    assert Sandbox(packages=packages).describe().packages == ("outer", "inner", "et_xmlfile")


def test_folders_and_modules_and_a_change_to_them(tmp_path):
    for name, content in {
        "lib/a.py": "X = 1",
        "lib/.env": "secret",
        "pack/__init__.py": "X = 2",
        "one.py": "X = 3",
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content)
    (tmp_path / "lib" / "link.py").symlink_to(tmp_path / "one.py")
    packages = [tmp_path / "lib", str(tmp_path / "pack"), tmp_path / "one.py"]
    code = "import a, one, os, pack\n[a.X, pack.X, one.X, os.listdir('/packages')]"
    assert run(code, packages=packages).value == [1, 2, 3, ["__pycache__", "a.py", "one.py", "pack"]]
    (tmp_path / "lib" / "a.py").write_text("X = 10")
    assert run(code, packages=packages, preload=["a"]).value[0] == 10


def test_a_native_extension_gets_a_clear_error(tmp_path):
    files = {"fast/__init__.py": "from ._core import go", "fast/_core.cpython-313-x86_64-linux-gnu.so": "\x7fELF"}
    error = Sandbox(packages=[wheel(tmp_path, "fast", files)]).run("import fast").error
    assert "No module named 'fast._core'. It is a native extension" in error


def test_preload_runs_once_on_its_own_budget_and_is_cached(tmp_path, monkeypatch):
    (tmp_path / "slow.py").write_text(
        "import random, tempfile\nprint('noise')\ntempfile.mkdtemp()\nTOTAL = sum(range(10**6))\nseen = []"
    )
    options = {"packages": [tmp_path], "preload": ["slow"], "limits": Limits(fuel=30_000_000)}
    code = "import slow\nslow.seen.append(1)\n[slow.TOTAL, slow.seen, slow.random.random(), slow.tempfile.mkdtemp()]"
    first = run(code, **options)
    environment._extended.cache_clear()
    monkeypatch.delattr("wasm_sandbox.guests.image_builder.building")
    second = run(code, **options)
    assert (first.stdout, first.value[:2], second.value[:2]) == ("", [499999500000, [1]], [499999500000, [1]])
    assert all(mine != theirs for mine, theirs in zip(first.value[2:], second.value[2:], strict=True))


def test_a_preload_that_fails_raises():
    with pytest.raises(SetupError, match="No module named 'nowhere'"):
        Sandbox(preload=["nowhere"]).run("1")


def test_packages_that_cannot_be_found_raise(tmp_path):
    (tmp_path / "bad.whl").write_text("not a zip")
    for packages, reason in [
        (["nowhere"], "not installed"),
        (["et_xmlfile>999"], "installed in version"),
        ([wheel(tmp_path, "needy", {}, ["nowhere"])], "which needy needs"),
        ([tmp_path / "bad.whl"], "not a zip"),
        ([tmp_path / "missing"], "No such file"),
        ("et_xmlfile", "lists"),
        ([1], "not 1"),
    ]:
        with pytest.raises(UsageError, match=reason):
            Sandbox(packages=packages)


def test_each_requirement_must_fit_the_version_in_use(tmp_path):
    inner = wheel(tmp_path, "inner", {})
    for packages, reason in [
        ([inner, "inner>=2"], "inner>=2 is given in version 1.0"),
        ([inner, wheel(tmp_path, "outer", {}, ["Inner<1"])], "which outer needs, is given in version 1.0"),
        (["et_xmlfile", "et-xmlfile>999"], "installed in version"),
        (["et_xmlfile", wheel(tmp_path, "late", {}, ["et_xmlfile>999"])], "which late needs"),
    ]:
        with pytest.raises(UsageError, match=reason):
            Sandbox(packages=packages)
    assert Sandbox(packages=[inner, str(inner), "inner==1.0"]).describe().packages == ("inner",)


def test_two_wheels_of_one_distribution_raise(tmp_path):
    with pytest.raises(UsageError, match="Two wheels"):
        Sandbox(packages=[wheel(tmp_path, "a_b", {}), wheel(tmp_path, "A.B", {})])


@pytest.mark.parametrize("content", [None, "", "Name: a", "Version: 1", "Name: a\nVersion: new", b"\xff"])
def test_a_wheel_without_sound_metadata_raises(tmp_path, content):
    with zipfile.ZipFile(tmp_path / "a.whl", "w") as archive:
        archive.writestr("a-1.dist-info/" + ("RECORD" if content is None else "METADATA"), content or "")
    with pytest.raises(UsageError, match=r"a\.whl .*METADATA"):
        Sandbox(packages=[tmp_path / "a.whl"])
