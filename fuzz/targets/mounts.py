"""File operations on real mounts that hold links and a pipe, over several runs, while the host changes them too.

Oracle: the files beside a mount are never read or changed, and no descriptor or staged file is left. `ro`, `overlay` and
a run that fails change nothing. After a write-back, the host holds what the guest last saw, and all that it could not see.
"""

import shutil

from choices import Choices, random_inputs

from targets._accounts import check_accounts
from targets._file_calls import TO_READ, TO_WRITE, FileCalls, attempt, contents, operations, script
from targets._host import FOLLOWS_LINKS, SAVES_OVERLAYS, SECRET, beside_canaries, on_host, split
from targets._stand_ins import NO_DEADLINE, InstantIO
from wasm_sandbox import Limits, Mount
from wasm_sandbox.guests.outcome import Outcome
from wasm_sandbox.run.mounts import Mounts
from wasm_sandbox.sessions.checks import check_layout
from wasm_sandbox.system.frozen import freeze, thaw
from wasm_sandbox.system.system import System

COVERS = [f"wasm_sandbox/system/{name}.py" for name in ("host_folder", "commit", "changes", "staging", "copies")]
COVERS += ["wasm_sandbox/system/open_folders.py", "wasm_sandbox/run/mounts.py", "wasm_sandbox/run/write_back.py"]
FAULTS = [
    FOLLOWS_LINKS,
    ("wasm_sandbox/system/host_folder.py", "close(outer)", "close(os.dup(outer))"),
    ("wasm_sandbox/system/commit.py", "if path not in ", "if False and path not in "),
    SAVES_OVERLAYS,
]
LONGEST, QUICK_CASES = 48, 50

_LIMITS = Limits(file_bytes=200)
_PATHS = "a b c d a b c d a/b a/c d/b d/c c/b c/d d/d . .. a/link link link/b pipe ../canary link/../canary d/../b"
_PATHS += " /file /file /file/../canary /work/a /work/a/b"
_OPERATIONS = operations(_PATHS.split())
_HOST_PATHS = ("data/b", "data/a", "data/a/b", "data/c", "data/d", "data/d/b", "data/d/c")


def seeds():
    """Each scene is played in `rw` and `overlay`, and is followed by chance."""
    copy_b, next_run = bytes([len(_OPERATIONS), 0, 0]), bytes([len(_OPERATIONS) + 1, 0])
    scenes = [
        (),
        (("open", 0, "b", TO_READ), next_run, copy_b, ("read", 0, 0, 100), next_run),
        (("open", 0, "b", TO_WRITE), ("write", 0, 1, b"new"), copy_b),
        (("rename", "d", "c"), ("rename", "b", "d")),
        (("unlink", "a/b"), ("rmdir", "a"), ("rename", "d", "a")),
        (("unlink", "d/b"), ("rmdir", "d"), ("open", 0, "d", TO_WRITE)),
    ]
    starts = [mode + script(_OPERATIONS, *scene) for scene in scenes for mode in (b"\0", b"\4")]
    return [start + data for data in random_inputs(8, 24) for start in starts]


def _change_host(top, choices):
    """Removes an entry, and may put a copy, other content, a folder or a link out in its place."""
    path, how = top / choices.pick(_HOST_PATHS), choices.pick(("copy", "other", "folder", "link", "nothing"))
    if path.parent.is_symlink() or not path.parent.is_dir():
        return
    is_link = path.is_symlink()
    content = path.read_bytes() if how == "copy" and not is_link and path.is_file() else b"from the host"
    shutil.rmtree(path) if path.is_dir() and not is_link else path.unlink(missing_ok=True)
    if how == "folder":
        path.mkdir()
    elif how == "link":
        path.symlink_to(top / choices.pick(("outside", "canary")))
    elif how != "nothing":
        path.write_bytes(content)


class _Run:
    def __init__(self, mounts, frozen):
        io = InstantIO()
        self.mounts = Mounts(mounts, io, ())
        self.system = System(io, _LIMITS, {}, make_state=frozen and (lambda: thaw(frozen, _LIMITS, self.mounts.kinds)))
        self.mounts.attach(self.system)

    def seen(self):
        tops = self.system.state.tree.mounts
        return split({path[1:]: contents(self.system, top) for path, top in tops.items()})[0]


def _host(top):
    return split({name: on_host(top / name) for name in ("data", "file")})


def _end(run, mounts, top, status, is_disturbed):
    """Gives the state for the next run."""
    check_accounts(run.system.state)
    before, unseen = _host(top)
    # Another run looks, so that the write-back knows only of what this one came across.
    seen = None if is_disturbed else _Run(mounts, freeze(run.system.state)).seen()
    assert SECRET not in (seen or {}).values()
    outcome = run.mounts.settle(Outcome(status), NO_DEADLINE, _LIMITS)
    after, still_unseen = _host(top)
    assert not [path for path in after if ".wasm-sandbox" in path], "a staged file was left"
    if outcome.status == "ok" and mounts["/data"].mode == "rw":
        if not is_disturbed:
            # A folder that was removed stays if it holds a link.
            kept = {path: "folder" for path in after if any(other.startswith(f"{path}/") for other in unseen)}
            assert after == kept | seen and still_unseen == unseen, f"the guest saw {seen}, but the host has {after}"
    elif "only some" in (outcome.error or ""):
        assert is_disturbed, outcome.error
    else:
        assert (after, still_unseen) == (before, unseen), "the host's files changed"
    if not outcome.can_continue:
        return None
    run.mounts.rebase(run.system)
    frozen = freeze(run.system.state)
    check_layout(frozen.layout, _LIMITS)
    return frozen


def check(data):
    choices, is_disturbed = Choices(data), False
    mode = choices.pick(("rw", "rw", "rw", "rw", "overlay", "ro"))
    with beside_canaries() as top:
        mounts = {f"/{name}": Mount(top / name, f"/{name}", mode) for name in ("data", "file")}
        run = _Run(mounts, None)
        calls = FileCalls(run.system, "data")
        while choices:
            which = choices.below(len(_OPERATIONS) + 2)
            if which < len(_OPERATIONS):
                name, *options = _OPERATIONS[which]
                got = _attempt(calls, name, [choices.pick(item) for item in options], is_disturbed)
                assert not (isinstance(got, bytes) and SECRET[:6] in got), "the canary was read"
            elif which == len(_OPERATIONS):
                _change_host(top, choices)
                is_disturbed = True
            elif frozen := _end(run, mounts, top, choices.pick(("ok", "ok", "error")), is_disturbed):
                run = _Run(mounts, frozen)
                calls.go_on_with(run.system)
            else:
                return
        _end(run, mounts, top, "ok", is_disturbed)


def _attempt(calls, name, arguments, is_disturbed):
    # Only one of the two ways to list notices at once what the host has removed.
    return None if name == "list" and is_disturbed else attempt(calls, name, arguments)
