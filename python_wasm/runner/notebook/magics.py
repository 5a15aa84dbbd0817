"""What the translated magics call."""

from __future__ import annotations

import errno
import io
import re
import sys
import time
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from typing import Any, NoReturn

from . import pip
from .lines import SHELL

_FOR_FILES = "Use open(), os, shutil or pathlib"
# By the name of a magic or of a shell command.
_INSTEAD = {
    **dict.fromkeys(("ls", "dir", "find", "tree"), "Use os.listdir() or glob.glob()"),
    **dict.fromkeys(("cat", "head", "tail", "wc", "grep", "pycat", "load"), "Use open(path).read()"),
    **dict.fromkeys(("cp", "mv", "rm", "mkdir", "rmdir", "touch"), _FOR_FILES),
    **dict.fromkeys(("writefile", "file"), "Use open(path, 'w').write(text)"),
    **dict.fromkeys(("unzip", "zip", "tar", "gzip", "gunzip"), "Use zipfile, tarfile or gzip"),
    **dict.fromkeys(("wget", "curl", "git"), "There is no network either. Use a tool, if you were given one"),
    **dict.fromkeys(("python", "python3", "run"), "Use runpy.run_path(path, run_name='__main__')"),
    **dict.fromkeys(("env", "set_env", "export"), "Use os.environ"),
    **dict.fromkeys(("who", "whos", "who_ls"), "Use dir() or globals()"),
    **dict.fromkeys(("reset", "xdel"), "Use del"),
    **dict.fromkeys(("html", "markdown", "latex", "echo"), "Use print()"),
    **dict.fromkeys(("prun", "lprun"), "Use time.perf_counter() or the timeit module"),
    **dict.fromkeys(("bash", "sh", "script"), f"There is no shell. {_FOR_FILES}"),
    **dict.fromkeys(("pip", "conda"), "Packages cannot be changed. `%pip list` shows what can be imported"),
    "cd": "Use os.chdir(path)",
    "pwd": "Use os.getcwd()",
    "sql": "Use sqlite3",
    "capture": "Use contextlib.redirect_stdout(io.StringIO())",
    "pylab": "Import numpy and matplotlib.pyplot yourself",
}
_VARIABLE = re.compile(r"\$?\{(\w+)\}|\$(\w+)")

# What a cell magic has begun. It is closed when the code ends.
cell = ExitStack()


class Timer:
    """Reports on stderr, so that the code's output is the same in every run."""

    def __init__(self) -> None:
        self._start = time.perf_counter()

    def __enter__(self) -> None:
        """It runs from the moment that it is made."""

    def __exit__(self, *failure: object) -> None:
        print(f"Wall time: {(time.perf_counter() - self._start) * 1000:.3f} ms (one run)", file=sys.stderr)

    def stop_after(self, value: Any) -> Any:
        self.__exit__()
        return value


def time_cell() -> None:
    cell.enter_context(Timer())


def silence_cell() -> None:
    cell.enter_context(redirect_stdout(io.StringIO()))
    cell.enter_context(redirect_stderr(io.StringIO()))


def shell(command: str) -> None:
    caller = sys._getframe(1)
    variables = {**caller.f_globals, **caller.f_locals}
    command = _VARIABLE.sub(lambda found: str(variables.get(found[1] or found[2], found[0])), command)
    if (answer := pip.answer(command)) is None:
        refuse(SHELL, command)
    print(answer)


def refuse(name: str, arguments: str) -> NoReturn:
    raise OSError(errno.ENOTSUP, why_refused(name, arguments))


def why_refused(name: str, arguments: str) -> str:
    if name == SHELL:
        # Of several commands, the first may be one that is answered when it stands alone.
        program = re.split(r"&&|;", arguments)[-1].strip().partition(" ")[0]
        advice = _INSTEAD.get(program, "Do the work in Python itself, with os, shutil or pathlib for files")
        return f"The sandbox has no shell to run `{arguments[:200]}`. {advice}"
    advice = _INSTEAD.get(name.lstrip("%"), "Remove it, or write the same in plain Python")
    return f"The sandbox is not a notebook, and lacks the magic {name}. {advice}"
