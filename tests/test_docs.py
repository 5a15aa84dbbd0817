"""Runs every example. A comment that starts with `# >` is a line that the example must print."""

import os
import re
import shutil
import subprocess
import sys
from functools import cache
from itertools import pairwise
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from support import ROOT, environment, need, python

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "SECURITY.md", *sorted((ROOT / "docs").glob("*.md"))]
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
    need("curl " not in session or shutil.which("curl"), "it needs curl: apt-get install curl")
    lines = session.splitlines()
    script = "\n".join(line[2:] for line in lines if line.startswith("$ "))
    env = environment(INSTALLED | {"no_proxy": "127.0.0.1"})
    finished = subprocess.run(["bash", "-ec", script], capture_output=True, text=True, env=env, cwd=tmp_path)
    assert finished.returncode == 0, finished.stderr
    assert finished.stdout.splitlines() == [line for line in lines if not line.startswith("$ ")]


def parsed(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


@cache
def anchors(page):
    """As GitHub makes them from the headings."""
    found = []
    for opening, heading in pairwise(parsed(page)):
        if opening.type == "heading_open":
            words = "".join(part.content for part in heading.children)
            found.append(re.sub(r"[^\w -]", "", words.lower()).replace(" ", "-"))
    return found


def broken_links(page):
    links = [part.attrGet("href") or part.attrGet("src") for block in parsed(page) for part in block.children or ()]

    def is_broken(link):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        return not target.exists() or (anchor and anchor not in anchors(target))

    return [link for link in links if link and not link.startswith(("http:", "https:")) and is_broken(link)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    assert broken_links(page) == []


def test_a_missing_page_picture_or_heading_is_noticed(tmp_path):
    (tmp_path / "other.md").write_text("## The `rw` mode, again\n\n```sh\n# comment\n```\n")
    good = "# Top\n\n[a](#top) [b](other.md#the-rw-mode-again) [c](other.md)\n\n"
    (page := tmp_path / "page.md").write_text(good + "[d](#end) [e](other.md#comment) [f](gone.md) ![g](gone.svg)")
    assert broken_links(page) == ["#end", "other.md#comment", "gone.md", "gone.svg"]


def test_the_tests_that_the_threat_model_names_exist():
    named = re.findall(r"`(\w+/test_\w+\.py)::(\w+)`", (ROOT / "docs" / "security.md").read_text(encoding="utf-8"))
    assert len(named) >= 9
    assert [
        name for file, name in named if f"def {name}(" not in (ROOT / "tests" / file).read_text(encoding="utf-8")
    ] == []
