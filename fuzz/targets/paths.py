"""The real guest uses odd paths on mounts that hold links and a pipe, over two runs of a session.

Oracle: the files beside a mount are never read or changed; `ro` and `overlay` change nothing; after an `ok` run, an `rw`
mount holds what the guest last saw.
"""

from choices import Choices, random_inputs

from targets._host import FOLLOWS_LINKS, SAVES_OVERLAYS, SECRET, beside_canaries, host_stays_sound, on_host, split
from wasm_sandbox import Mount, Sandbox

COVERS = ["wasm_sandbox/system/host_folder.py", "wasm_sandbox/system/commit.py"]
FAULTS = [
    FOLLOWS_LINKS,
    SAVES_OVERLAYS,
]
LONGEST, QUICK_CASES = 96, 8

STARTS = ["/data", "/data", "/data", "/data/a", ".", "/file", "/", "//data"]
PARTS = [
    *"abcd" * 4,
    "..",
    ".",
    "",
    "link",
    "link",
    "pipe",
    "canary",
    "outside",
    "data",
    "A",
    "..\\",
    "\u2025",
    "a\0",
    "x" * 256,
]
OPERATIONS = [
    "print(open(a).read())",
    "open(a, 'w').write('new')",
    "open(a, 'a').write('more')",
    "print(os.listdir(a))",
    "os.mkdir(a)",
    "os.replace(a, b)",
    "os.remove(a)",
    "shutil.rmtree(a)",
    "shutil.copyfile(a, b)",
    "os.symlink(a, b)",
    "os.chdir(a)",
]
# These paths are the guest's own.
CODE = """import os, shutil
for operation, a, b in steps:
    try: exec(operation)
    except (OSError, ValueError): pass
paths = [f'{top}/{name}' for top, folders, files in os.walk('/data') for name in folders + files]
{path[6:]: open(path).read() if os.path.isfile(path) else 'folder' for path in paths}"""


def seeds():
    return random_inputs(30, LONGEST)


def _path(choices):
    return "/".join([choices.pick(STARTS), *(choices.pick(PARTS) for _ in range(choices.pick((1, 1, 1, 0, 2, 2, 4))))])


def _host(top):
    seen, unseen = split(on_host(top / "data"))
    return {path: content if content == "folder" else content.decode() for path, content in seen.items()}, unseen


def check(data):
    choices, steps = Choices(data), []
    mode, cut = choices.pick(("rw", "rw", "overlay", "ro")), choices.below(8)
    while choices:
        steps.append((choices.pick(OPERATIONS), _path(choices), _path(choices)))
    with host_stays_sound(), beside_canaries() as top:
        mounts = [Mount(top / "data", "/data", mode), Mount(top / "file", "/file", mode)]
        with Sandbox(mounts=mounts) as sandbox, sandbox.session() as session:
            for part in (steps[:cut], steps[cut:]):
                before, unseen = _host(top)
                result = session.run(CODE, inputs={"steps": part})
                assert result.is_success or "none was saved" in result.error, result.error
                assert SECRET.decode() not in repr(result)
                # A folder that was removed stays if it holds a link.
                expected = {"a": "folder"} | result.value if mode == "rw" and result.is_success else before
                assert _host(top) == (expected, unseen)
