"""The same file operations, in the guest and on a real folder, must agree, errors included."""

import random
import sys

import pytest

from wasm_sandbox import Mount

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the virtual system gives Linux's errors")

# Runs both natively and in the guest. Descriptors stay open from step to step.
PLAYER = """
import errno, os, stat

def contents(root):
    found = {}
    for folder, folders, files in os.walk(root):
        found |= {os.path.relpath(f"{folder}/{name}", root): None for name in folders}
        for name in files:
            with open(f"{folder}/{name}") as file:
                found[os.path.relpath(file.name, root)] = file.read()
    return found

def play(root, steps):
    held = {}
    def hold(slot, path, flags):
        if slot in held: os.close(held.pop(slot))
        held[slot] = os.open(f"{root}/{path}", sum(getattr(os, flag) for flag in flags))
    def shape(status): return "folder" if stat.S_ISDIR(status.st_mode) else status.st_size
    on_paths = {"mkdir": os.mkdir, "rmdir": os.rmdir, "unlink": os.unlink, "rename": os.rename,
                "list": lambda path: sorted(os.listdir(path)), "stat": lambda path: shape(os.stat(path))}
    on_files = {"write": lambda fd, n: os.write(fd, b"%d" % n * n), "read": lambda fd, n: os.read(fd, n).decode(),
                "seek": lambda fd, n: os.lseek(fd, n, 0), "tell": lambda fd, n: os.lseek(fd, 0, 1) if shape(os.fstat(fd)) != "folder" else 0, "truncate": os.ftruncate, "fstat": lambda fd, n: shape(os.fstat(fd))}
    seen = []
    for name, *arguments in steps:
        try:
            if name == "open": seen.append(hold(*arguments))
            elif name in on_paths: seen.append(on_paths[name](*(f"{root}/{path}" for path in arguments)))
            else: seen.append(on_files[name](held[arguments[0]], arguments[1]) if arguments[0] in held else "closed")
        except OSError as error:
            seen.append(errno.errorcode[error.errno])
    for descriptor in held.values(): os.close(descriptor)
    return seen, contents(root)
"""
NATIVE = {}
exec(PLAYER, NATIVE)


def make_steps(rng, count):
    def path():
        return "/".join(rng.choices("abc", k=rng.choice([1, 1, 1, 2, 2, 3]))) + rng.choice(
            [""] * 12 + ["/", "/.", "/../b"]
        )

    def flags():
        extra = rng.choice(
            [[], ["O_CREAT"], ["O_CREAT"], ["O_CREAT", "O_EXCL"], ["O_CREAT", "O_TRUNC"], ["O_CREAT", "O_APPEND"]]
        )
        return [rng.choice(["O_WRONLY", "O_RDWR", "O_RDWR"] if extra else ["O_RDONLY", "O_RDWR"]), *extra]

    makers = [
        lambda: ["open", rng.randrange(3), path(), flags()],
        lambda: ["rename", path(), path()],
        lambda: [rng.choice(["mkdir", "mkdir", "rmdir", "unlink", "list", "stat"]), path()],
        lambda: [
            rng.choice(["write", "write", "read", "read", "seek", "tell", "truncate", "fstat"]),
            rng.randrange(3),
            rng.randint(1, 9),
        ],
    ]
    return [rng.choice(makers)() for _ in range(count)]


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize("mode", ["memory", "overlay", "rw"])
def test_the_guest_agrees_with_a_real_folder(value, tmp_path, mode, seed):
    rng = random.Random(f"{mode} {seed}")
    before, steps = make_steps(rng, 0 if mode == "memory" else 80), make_steps(rng, rng.choice([30, 300]))
    real, mounted = tmp_path / "real", tmp_path / "mounted"
    for folder in (real, mounted):
        folder.mkdir()
        _, start = NATIVE["play"](folder, before)
    expected, end = NATIVE["play"](real, steps)
    mounts = [] if mode == "memory" else [Mount(mounted, "/work", mode)]
    seen, contents = value(PLAYER + "play('/work', steps)", inputs={"steps": steps}, mounts=mounts)
    assert list(zip(steps, seen, strict=True)) == list(zip(steps, expected, strict=True))
    assert contents == end
    assert NATIVE["contents"](mounted) == (end if mode == "rw" else start)
