"""The real guest uses odd paths on mounts that hold links and a pipe.

Oracle: the files beside a mount are never read or changed; `ro` and `overlay` change nothing; after an `ok` run, an `rw`
mount holds what the guest last saw.
"""

import os

from harness import SECRET, beside_canaries, host_stays_sound
from hypothesis import given
from hypothesis import strategies as st

from wasm_sandbox import Mount, Sandbox

PARTS = [
    "a",
    "b",
    "c",
    "..",
    ".",
    "",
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
PATHS = st.builds(
    lambda start, parts: "/".join([start, *parts]),
    st.sampled_from(["/data", "/data", "/data/a", ".", "/file", "/", "//data"]),
    st.lists(st.sampled_from(PARTS[:3]) | st.sampled_from(PARTS), max_size=4),
)
OPERATIONS = {
    "read": "print(open(a).read())",
    "write": "open(a, 'w').write('new')",
    "append": "open(a, 'a').write('more')",
    "list": "print(os.listdir(a))",
    "mkdir": "os.mkdir(a)",
    "rename": "os.replace(a, b)",
    "remove": "os.remove(a)",
    "rmtree": "shutil.rmtree(a)",
    "copy": "shutil.copyfile(a, b)",
    "link": "os.symlink(a, b)",
    "chdir": "os.chdir(a)",
}
VIEW = "{path: open(path).read() if os.path.isfile(path) else None for top, *both in os.walk('/data') for names in both for path in (f'{top}/{name}' for name in names)}"
CODE = f"""import os, shutil
for operation, a, b in steps:
    try: exec(operation)
    except (OSError, ValueError): pass
{VIEW}"""
STEPS = st.lists(st.tuples(st.sampled_from(list(OPERATIONS.values())), PATHS, PATHS), min_size=1, max_size=12)


def on_host(top):
    found = (path for path in (top / "data").rglob("*") if not path.is_symlink() and not path.is_fifo())
    return {f"/{path.relative_to(top)}": path.read_text() if path.is_file() else None for path in found}


@given(st.sampled_from(["rw", "overlay", "ro"]), st.lists(STEPS, min_size=1, max_size=2))
def test_paths(mode, runs):
    with host_stays_sound(), beside_canaries() as top:
        mounts = [Mount(top / "data", "/data", mode), Mount(top / "file", "/file", mode)]
        with Sandbox(mounts=mounts) as sandbox, sandbox.session() as session:
            for steps in runs:
                before = on_host(top)
                result = session.run(CODE, inputs={"steps": steps})
                assert result.is_success or "none was saved" in result.error, result.error
                assert SECRET.decode() not in repr(result)
                after = on_host(top)
                expected = result.value if mode == "rw" and result.is_success else before
                # A folder that was removed stays if it holds a link.
                assert {path: text for path, text in after.items() if path in expected or path != "/data/a"} == expected
        assert os.path.islink(top / "data/a/link")
