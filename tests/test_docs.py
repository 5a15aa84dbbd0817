"""Runs every example. A comment that starts with `# >` is a line that the example must print."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, environment, python

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
INSTALLED = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}


def example(text, name):
    return pytest.param(text, id=name, marks=[pytest.mark.science] * ("science" in text))


def blocks(language):
    for page in PAGES:
        if (page.name, language) == ("compiled.md", "python"):
            continue  # test_native_guest.py runs these, on the guest that it has linked
        found = re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
        yield from (example(text, f"{page.stem}-{number}") for number, text in enumerate(found, 1))


EXAMPLES = [example(path.read_text(encoding="utf-8"), path.name) for path in sorted(ROOT.glob("examples/*.py"))]


@pytest.mark.parametrize("source", [*blocks("python"), *EXAMPLES])
def test_python_examples(source, tmp_path):
    (tmp_path / "example.py").write_text(source, encoding="utf-8")
    finished = python("import runpy; runpy.run_path('example.py', run_name='__main__')", cwd=tmp_path, env=INSTALLED)
    assert finished.returncode == 0, finished.stderr
    assert finished.stdout.splitlines() == re.findall(r"^\s*# > ?(.*)$", source, re.MULTILINE)


@pytest.mark.parametrize("session", list(blocks("console")))
def test_console_examples(session, tmp_path):
    lines = session.splitlines()
    script = "\n".join(line[2:] for line in lines if line.startswith("$ "))
    env = environment(INSTALLED)
    finished = subprocess.run(["bash", "-ec", script], capture_output=True, text=True, env=env, cwd=tmp_path)
    assert finished.returncode == 0, finished.stderr
    assert finished.stdout.splitlines() == [line for line in lines if not line.startswith("$ ")]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_tests_that_the_threat_model_names_exist():
    named = re.findall(r"`(\w+/test_\w+\.py)::(\w+)`", (ROOT / "docs" / "security.md").read_text(encoding="utf-8"))
    assert len(named) >= 9
    assert [
        name for file, name in named if f"def {name}(" not in (ROOT / "tests" / file).read_text(encoding="utf-8")
    ] == []
