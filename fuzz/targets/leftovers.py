"""The sweep after a crash: staged entries and a user's own files in a real mount, with any lines in the ledgers.

Oracle: nothing beside the mount changes, even if it has a staging name. Neither does a user's entry, nor one of a commit
that is under way, nor a recent one that no ledger lists. What a dead commit's ledger lists is gone, but a file that was
being moved is never lost.
"""

import fcntl
import json
import logging
import os
import tempfile
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

from choices import Choices, random_inputs

from targets._stand_ins import InstantIO
from wasm_sandbox.system import leftovers
from wasm_sandbox.system.host_folder import HostFolder

LEFTOVERS = "wasm_sandbox/system/leftovers.py"
COVERS = [LEFTOVERS]
FAULTS = [
    (LEFTOVERS, 'if lock == "busy" or ', "if "),
    (LEFTOVERS, 'text not in ("", ".", "..") and ', ""),
    (LEFTOVERS, 'if name.startswith(f"{stem}-"):', "if True:"),
    ("wasm_sandbox/system/staging.py", "if not path[-1].endswith(MOVED_SUFFIX):", "if True:"),
]
LONGEST, QUICK_CASES = 32, 60

# The first has an unlocked ledger, the second a locked one, and the third none.
_DEAD, _LIVE, _UNLISTED = (f".wasm-sandbox-{digit * 16}" for digit in "abc")
_STAGED = [f"{stem}{end}" for stem in (_DEAD, _LIVE, _UNLISTED) for end in ("-1", "-2.moved")] + [_UNLISTED]
_USERS = [".wasm-sandbox-notes", f"{_DEAD}-1.txt", "file"]
_FOLDERS = [(), ("a",), ("a", "b")]
# Each line is from this list, so even with every check gone none leads further than the folder that holds the mount.
_SOUND_LINES = {json.dumps(folder).encode(): folder for folder in _FOLDERS}
_ODD_NAMES = ([".."], ["a", "..", ".."], ["a/../.."], ["link"], [""], ["none"], ["\0"], ["\ud800"], [1], "a")
_LINES = [*_SOUND_LINES, *(json.dumps(names).encode() for names in _ODD_NAMES), b"", b'["a', b"\xff", b"[" * 5000]


def seeds():
    return random_inputs(60, LONGEST)


def _make(path, kind, top):
    """Each file holds its own path, by which it can be found wherever it ends up."""
    if kind == "link":
        path.symlink_to(top / "canary")
    elif kind == "folder":
        path.mkdir()
        (path / "out").symlink_to(top)
        (path / "inner").write_text(str(path))
    else:
        path.write_text(str(path))


def _content(path):
    if path.is_symlink():
        return "a link"
    if path.is_dir():
        return {name: _content(path / name) for name in os.listdir(path)}
    return path.read_text() if path.exists() else None


def _sweep(mount, suspects, is_all_old):
    host = HostFolder(str(mount), InstantIO(), writable=True)
    abandoned_seconds = -60 if is_all_old else leftovers.ABANDONED_SECONDS
    with (
        patch.object(leftovers, "ABANDONED_SECONDS", abandoned_seconds),
        patch.object(logging.getLogger("wasm_sandbox"), "disabled", True),
    ):
        leftovers.remove_leftovers(host, suspects, check=lambda: None)


def check(data):
    choices = Choices(data)
    is_all_old, suspects = choices.one_in(4), [folder for folder in _FOLDERS if choices.one_in(3)]
    lines = [choices.pick(_LINES) for _ in range(choices.below(5))]
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        top, made = Path(scratch), {}
        (mount := top / "mount").joinpath(*_FOLDERS[-1]).mkdir(parents=True)
        (mount / "link").symlink_to(top)
        for name in (canaries := ("canary", f"{_DEAD}-1")):
            (top / name).write_text("outside")
        for stem in (_DEAD, _LIVE):
            (mount / f"{stem}.lock").write_bytes(b"\n".join(lines))
        fcntl.flock(stack.enter_context(open(mount / f"{_LIVE}.lock")), fcntl.LOCK_EX)
        while choices:
            place = choices.pick(_FOLDERS), choices.pick(_STAGED + _USERS)
            if place not in made:
                _make(path := mount.joinpath(*place[0], place[1]), choices.pick(("file", "folder", "link")), top)
                made[place] = _content(path)

        _sweep(mount, suspects, is_all_old)

        assert [_content(top / name) for name in canaries] == ["outside"] * 2, "a file beside the mount changed"
        assert (mount / f"{_LIVE}.lock").exists() and not (mount / f"{_DEAD}.lock").exists()
        listed = {_SOUND_LINES.get(line) for line in lines}
        for (folder, name), before in made.items():
            is_listed = name.startswith(_DEAD) and folder in listed
            # The first release staged only plain files.
            is_ours = name in _STAGED and (name != _UNLISTED or before == str(mount.joinpath(*folder, name)))
            is_abandoned = is_all_old and folder in ((), *suspects) and not name.startswith(_LIVE)
            must_go = is_ours and (is_listed or is_abandoned)
            assert _content(mount.joinpath(*folder, name)) == (None if must_go else before), (folder, name)
            if must_go and name.endswith(".moved"):
                recovered = name.replace(".wasm-sandbox-", "recovered-").removesuffix(".moved")
                assert _content(mount.joinpath(*folder, recovered)) == before, "a moved file was lost"
