"""Answers `pip install` and its kin. Nothing can be installed, so it says what is there."""

from __future__ import annotations

import importlib.util
import os
import re
import shlex
import sys
from collections.abc import Iterator

from ..code.failures import LIBRARY

_INSTALLER = re.compile(
    r"""(?:sudo\s+)? (?:(?:\S*python[\d.]*|\S*\{sys\.executable\}\S*)\s+-m\s+)?
    (?:uv\s+pip|uv|pip[\d.]*|conda|mamba|micromamba|poetry) (?:\s+-\S+)*
    \s+(?P<action>install|add|show|list|freeze)\b (?P<rest>.*)""",
    re.VERBOSE,
)
# Where the output goes makes no difference here. `numpy>=2` is no redirection.
_PLUMBING = re.compile(r"\s(?:[12&]?>>?\s*(?!=)\S+|\|\|\s*true\b|\|\s*(?:tail|head|grep)\b[^|;&]*|#.*)")
_REQUIREMENT = re.compile(r"([A-Za-z0-9][\w.-]*)\s*(?:\[.*\])?\s*([<>=!~][^;]*)?(?:;.*)?")
_OPTIONS_WITH_A_VALUE = """-c -f -i -n -p -t --cache-dir --channel --constraint --extra-index-url --find-links
--index-url --name --no-binary --only-binary --prefix --progress-bar --proxy --python --retries --root-user-action
--target --timeout --trusted-host --upgrade-strategy"""
# For distributions that come without their metadata.
_IMPORT_NAMES = {
    "beautifulsoup4": "bs4",
    "fonttools": "fontTools",
    "opencv_python": "cv2",
    "pillow": "PIL",
    "python_dateutil": "dateutil",
    "python_docx": "docx",
    "python_pptx": "pptx",
    "pyyaml": "yaml",
    "scikit_image": "skimage",
    "scikit_learn": "sklearn",
}


def answer(command_line: str) -> str | None:
    """None if any part of the line is another command, which must not be dropped."""
    reports: list[str] = []
    for words in _commands(_PLUMBING.sub("", command_line)):
        if not (found := _INSTALLER.fullmatch(shlex.join(words).replace("'{sys.executable}'", "{sys.executable}"))):
            return None
        reports += map(_report, _requirements(shlex.split(found["rest"])))
    packages = _packages()
    also = f", and these: {', '.join(packages)}" if packages else " only"
    return "\n".join([*reports, f"Nothing can be installed in the sandbox. You can import the standard library{also}."])


def _commands(command_line: str) -> list[list[str]]:
    lexer = shlex.shlex(command_line, posix=True, punctuation_chars=";&|")
    lexer.whitespace_split, lexer.commenters = True, ""
    commands: list[list[str]] = [[]]
    try:
        for word in lexer:
            if word.strip(";&|"):
                commands[-1].append(word)
            else:
                commands.append([])
    except ValueError:  # a quote is not closed
        return [[]]
    return [words for words in commands if words] or [[]]


def _requirements(arguments: list[str]) -> Iterator[str]:
    words = iter(arguments)
    for word in words:
        if word in ("-r", "--requirement"):
            with open(next(words, "")) as file:
                lines = [line.partition("#")[0].strip() for line in file]
            yield from (line for line in lines if line and not line.startswith("-"))
        elif word in _OPTIONS_WITH_A_VALUE.split():
            next(words, None)
        elif not word.startswith("-"):
            yield word


def _report(requirement: str) -> str:
    if not (found := _REQUIREMENT.fullmatch(requirement)):
        return f"{requirement} is not available."
    name, wanted_version = found.groups()
    modules, version = _look_up(name)
    if not modules:
        return f"{name} is not available."
    report = f"{f'{name} {version}'.strip()} is already available: import {', '.join(modules)}."
    return (
        f"{report} It is the only version here, whether or not it fits {wanted_version}." if wanted_version else report
    )


def _look_up(name: str) -> tuple[list[str], str]:
    """The names to import, and the version if it is known."""
    from importlib import metadata  # it is slow to import, and seldom needed

    plain = re.sub(r"[-_.]+", "_", name)
    candidates = [_IMPORT_NAMES.get(plain.lower(), plain), plain.lower()]
    version = ""
    for distribution in metadata.distributions(name=name):
        version = distribution.version
        candidates += (path.parts[0].removesuffix(".py") for path in distribution.files or () if path.suffix == ".py")
    return [module for module in dict.fromkeys(candidates) if _can_import(module)], version


def _can_import(name: str) -> bool:
    if name in sys.stdlib_module_names:
        return importlib.util.find_spec(name) is not None
    return name in _packages()


def _packages() -> list[str]:
    """The scientific guest keeps its packages among the standard library."""
    names = {
        entry.name.removesuffix(".pyc").removesuffix(".py")
        for folder in ("/packages", LIBRARY)
        if os.path.isdir(folder)
        for entry in os.scandir(folder)
        if entry.is_dir() or entry.name.endswith((".py", ".pyc"))
    }
    public = (name for name in names - sys.stdlib_module_names if name.isidentifier() and not name.startswith("_"))
    return sorted(public, key=str.lower)
