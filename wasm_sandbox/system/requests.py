"""Answers the calls that WASI lacks. `python_wasm/runner/process/reserved.py` lists them."""

from __future__ import annotations

import errno
import os
import re
from typing import NamedTuple

from python_wasm.runner.process.reserved import REQUEST

from .nodes import Directory, File, failure
from .system import System

_FORM = re.compile(re.escape(REQUEST) + "([a-z]+) ([0-9]{1,10}) (.*)", re.DOTALL)


class Request(NamedTuple):
    verb: str
    number: int
    path: str


def parse(system: System, path: str) -> Request | None:
    match = _FORM.fullmatch(path)
    return Request(match[1], int(match[2]), match[3]) if match and system.files.tree.is_extended else None


def answer(system: System, base: File | Directory, request: Request) -> str:
    files, tree = system.files, system.files.tree
    match request.verb:
        case "access":
            node = _named(system, base, request.path)
            is_writable = not node.read_only or (isinstance(node, File) and node.kind != "file")
            may_run = isinstance(node, Directory) or bool(node.permissions & 0o111)
            return str(os.R_OK | is_writable * os.W_OK | may_run * os.X_OK)
        case "chmod":
            files.set_mode(_named(system, base, request.path), request.number)
        case "umask":
            tree.umask = request.number & 0o777
        case "usage":
            return f"{files.quota.file_bytes} {files.quota.used_bytes}"
        case "resolve":
            return tree.path_of(_folder(_named(system, base, request.path)))
        case "watch":
            tree.watched = _folder(_named(system, base, request.path))
        case "watched":
            return tree.path_of(tree.watched)
        case "list":
            if not tree.pages.is_offered:
                raise failure(errno.ENOTSUP)
            return tree.pages.first(tree.marks(_folder(_named(system, base, request.path))))
        case "more":
            return tree.pages.next(request.number)
        case _:
            raise failure(errno.EINVAL)
    return ""


def _named(system: System, base: File | Directory, path: str) -> File | Directory:
    return system.files.tree.find(_folder(base), path) if path else base


def _folder(node: File | Directory) -> Directory:
    if not isinstance(node, Directory):
        raise failure(errno.ENOTDIR)
    return node
