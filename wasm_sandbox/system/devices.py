"""The files in /dev. What they read and write is in `streams.py`."""

from __future__ import annotations

from .nodes import Directory, File, FileKind

_KINDS: dict[str, FileKind] = {
    "null": "null",
    "zero": "zero",
    "random": "random",
    "urandom": "random",
    "stdin": "stdin",
    "stdout": "stdout",
    "stderr": "stderr",
}
# Fixed, so that a standard stream is the same file as its device.
_FOLDER_INODE = 2**31 - 100
_INODES = {name: _FOLDER_INODE + number for number, name in enumerate(_KINDS, 1)}


def device(name: str, modified_ns: int) -> File:
    return File(_INODES[name], modified_ns, read_only=True, mode=0o666, kind=_KINDS[name])


def device_folder(modified_ns: int) -> Directory:
    entries: dict[str, File | Directory] = {name: device(name, modified_ns) for name in _KINDS}
    return Directory(_FOLDER_INODE, modified_ns, read_only=True, pinned=True, entries=entries)
