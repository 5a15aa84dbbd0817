"""Follows a Dockerfile with no Docker. A folder stands for the image's root, and a Python of this machine for its base.

It knows only what our Dockerfile uses, and refuses the rest.
"""

import json
import os
import re
import shutil
import subprocess
from fnmatch import fnmatchcase
from string import Template

# Paths in the image. A step that wrote anywhere else would write to this machine.
_IN_THE_IMAGE = re.compile(r"(?<![\w./])/(?=(?:opt|source)\b)")
_ANY_PATH = re.compile(r"(?<![\w./])/\w")


def _lines(path):
    return [line for line in map(str.strip, path.read_text().splitlines()) if line and not line.startswith("#")]


def _matches(pattern, parts):
    """A pattern that matches a folder matches all that is in it."""
    if not pattern or not parts:
        return not pattern
    if pattern[0] == "**":
        return _matches(pattern[1:], parts) or _matches(pattern, parts[1:])
    return fnmatchcase(parts[0], pattern[0]) and _matches(pattern[1:], parts[1:])


def is_sent(dockerignore, path):
    """The last pattern that matches decides."""
    matching = [line for line in _lines(dockerignore) if _matches(line.removeprefix("!").split("/"), path.parts)]
    return not matching or matching[-1].startswith("!")


class Image:
    def __init__(self, context, scratch, python):
        self._context, self._scratch, self._root = context, scratch, scratch / "root"
        (base := scratch / "base").mkdir()
        (base / "python").symlink_to(python)
        self._base_variables = {"PATH": f"{base}:/usr/bin:/bin"}
        self._stage = self.user = self.port = self.healthcheck = self.entrypoint = None
        for line in _lines(context / "Dockerfile"):
            instruction, argument = line.split(maxsplit=1)
            getattr(self, f"_do_{instruction.lower()}")(argument)

    def _rooted(self, text):
        assert len(_ANY_PATH.findall(text)) == len(_IN_THE_IMAGE.findall(text)), text
        return _IN_THE_IMAGE.sub(f"{self._root}/", text)

    def _do_from(self, argument):
        # Each stage has the same root, since a virtual environment works only at the path where it was made.
        if self._root.exists():
            self._root.rename(self._scratch / self._stage)
        self._root.mkdir()
        self._stage = argument.partition(" AS ")[2]
        self.variables = dict(self._base_variables)

    def _do_copy(self, argument):
        def unsent(folder, names):
            inside = (self._context / folder).relative_to(self._context)
            return [name for name in names if not is_sent(self._context / ".dockerignore", inside / name)]

        match argument.split():
            case [".", target]:
                shutil.copytree(self._context, self._rooted(target), ignore=unsent)
            case [stage, source, target] if stage.startswith("--from="):
                source = self._scratch / stage.removeprefix("--from=") / source.lstrip("/")
                shutil.copytree(source, self._rooted(target), symlinks=True)
            case _:
                raise NotImplementedError(argument)

    def _do_env(self, argument):
        pairs = (pair.split("=", 1) for pair in self._rooted(argument).split())
        self.variables |= {name: Template(value).substitute(self.variables) for name, value in pairs}

    def _do_run(self, argument):
        assert self.user is None, "every RUN is taken to be root's"
        # So that pip finds this machine's package index.
        for_pip = {
            name: value for name, value in os.environ.items() if re.match(r"(?i)HOME$|PIP_|SSL_|\w+_proxy", name)
        }
        variables = for_pip | self.variables
        subprocess.run(self._rooted(argument), shell=True, cwd=self._root, env=variables, umask=0o022, check=True)

    def _do_user(self, argument):
        self.user = [int(number) for number in argument.split(":")]

    def _do_expose(self, argument):
        self.port = argument

    def _do_healthcheck(self, argument):
        self.healthcheck = json.loads(argument.partition("CMD ")[2])

    def _do_entrypoint(self, argument):
        self.entrypoint = json.loads(argument)
