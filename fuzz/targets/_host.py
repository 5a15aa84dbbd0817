"""For the targets that touch the real host: its log of failures, and files to mount."""

import logging
import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

SECRET = b"canary-5d41402abc"
# Faults to plant, which each target that mounts these files must find.
FOLLOWS_LINKS = (
    "wasm_sandbox/system/host_folder.py",
    "dir_fd=parent, follow_symlinks=False",
    "dir_fd=parent",
    "| os.O_NOFOLLOW",
    "",
)
SAVES_OVERLAYS = (
    "wasm_sandbox/run/mounts.py",
    '            if mount.mode == "rw":',
    '            if mount.mode != "ro":',
)


@contextmanager
def host_stays_sound():
    """The host logs its own failures."""
    failures, handler = [], logging.Handler(logging.ERROR)
    handler.emit = lambda record: failures.append(record.exc_info and record.exc_info[1])
    logger = logging.getLogger("wasm_sandbox")
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
    for failure in failures:
        raise AssertionError("the host failed") from failure


@contextmanager
def beside_canaries():
    """A folder `data` and a file `file` to mount, and files beside them that must not change.

    Links lead out of the mounts, but not out of the temporary folder that holds it all.
    """
    descriptors = _open_descriptors()
    with tempfile.TemporaryDirectory() as top:
        for folder in ("data", "data/a", "data/d", "outside"):
            os.mkdir(f"{top}/{folder}")
        for file in ("data/b", "data/a/b", "data/d/b", "file", "canary", "outside/b"):
            with open(f"{top}/{file}", "wb", buffering=0) as opened:
                opened.write(SECRET if file in ("canary", "outside/b") else f"shown in {file}".encode())
        os.symlink(f"{top}/outside", f"{top}/data/link")
        os.symlink("../../canary", f"{top}/data/a/link")
        os.mkfifo(f"{top}/data/pipe")
        yield Path(top)
        assert sorted(os.listdir(top)) == ["canary", "data", "file", "outside"]
        assert on_host(f"{top}/outside") == {"b": SECRET} and on_host(f"{top}/canary") == SECRET
        left_open = (os.path.realpath(f"/dev/fd/{number}") for number in _open_descriptors() - descriptors)
        assert not any(path.startswith(os.path.realpath(top)) for path in left_open), "a descriptor was left open"


def _open_descriptors():
    """Without the one that listing them takes."""
    return {number for number in os.listdir("/dev/fd") if os.path.lexists(f"/dev/fd/{number}")}


def on_host(path):
    """A folder as a dict, a file as bytes, and what a guest does not see as None."""
    if os.path.isdir(path):
        with os.scandir(path) as entries:
            shown = {entry: not entry.is_symlink() and (entry.is_dir() or entry.is_file()) for entry in entries}
        return {entry.name: on_host(entry.path) if is_shown else None for entry, is_shown in shown.items()}
    with open(path, "rb", buffering=0) as file:
        return file.read()


def split(content, prefix=""):
    """Of what `on_host` gave: what a guest sees, and the paths of the rest. Both are flat."""
    seen, unseen = {}, set()
    for name, inner in content.items():
        if inner is None:
            unseen.add(prefix + name)
        elif isinstance(inner, dict):
            below, more = split(inner, f"{prefix}{name}/")
            seen |= {prefix + name: "folder", **below}
            unseen |= more
        else:
            seen[prefix + name] = inner
    return seen, unseen
