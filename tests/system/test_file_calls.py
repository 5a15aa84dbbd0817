"""Seeded sequences of os, shutil, pathlib, tempfile and open calls must do in the guest what they do natively."""

import json
import random
import sys
from pathlib import Path

import pytest
from file_calls import contents
from support import python

from wasm_sandbox import Mount, Sandbox

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the virtual system gives Linux's errors")

PLAYER = (Path(__file__).parent / "file_calls.py").read_text()
SEEDS, STEPS = 25, 120
MAKING = """
os.mkdir(p)
os.makedirs(p, exist_ok=True)
write(p, 'w', 'w' * n)
os.chdir(p)
self.hold(s, os.open(p, os.O_RDWR | os.O_CREAT))
"""
CALLS = """
os.makedirs(p)
os.rmdir(p)
os.remove(p)
os.rename(p, q)
os.replace(p, q)
os.rename(os.getcwd(), q)
os.rmdir(os.getcwd())
shutil.rmtree(os.getcwd())
os.getcwd()
sorted(os.listdir(p))
names(os.scandir(p))
sorted((top, sorted(folders), sorted(files)) for top, folders, files in os.walk(p))
shape(os.stat(p))
shape(os.lstat(p))
os.truncate(p, n)
os.utime(p, (n, n))
os.readlink(p)
os.chmod(p, 0o755)
[os.access(p, how) for how in (os.F_OK, os.R_OK, os.W_OK)]
[os.path.exists(p), os.path.lexists(p), os.path.isdir(p), os.path.isfile(p), os.path.islink(p)]
os.path.samefile(p, q)
os.path.abspath(p)
sorted(glob.glob(os.path.join(p, '*')))
read(p)
write(p, 'a', 'a' * n)
write(p, 'x', 'x' * n)
write(p, 'r+', 'r' * n)
shutil.rmtree(p, ignore_errors=True)
shutil.copyfile(p, q)
shutil.copy(p, q)
shutil.move(p, q) if os.path.isfile(p) else None
Path(p).mkdir(parents=True, exist_ok=True)
Path(p).touch()
Path(p).unlink(missing_ok=True)
Path(p).rmdir()
Path(p).write_text('p' * n)
str(Path(p).rename(q))
sorted(map(str, Path(p).iterdir()))
use_temporary_file(p)
use_temporary_folder(p)
self.hold(s, os.open(p, os.O_RDONLY))
self.hold(s, os.open(p, os.O_WRONLY | os.O_APPEND))
self.hold(s, os.open(p, os.O_RDWR | os.O_NOFOLLOW))
self.hold(s, os.dup(self.fd(t)))
self.copy_over(s, t)
self.close(s)
os.write(self.fd(s), b'd' * n)
os.read(self.fd(s), n)
os.pread(self.fd(s), n, t)
os.ftruncate(self.fd(s), n)
os.fsync(self.fd(s))
self.if_file(s, lambda fd: os.lseek(fd, n - 3, t))
shape(os.fstat(self.fd(s)))
sorted(os.listdir(self.fd(s)))
shape(os.stat('a', dir_fd=self.fd(s)))
os.mkdir('c', dir_fd=self.fd(s))
os.unlink('b', dir_fd=self.fd(s))
os.rmdir('b', dir_fd=self.fd(s))
"""
LINKS = """
os.symlink('abc'[s], p)
os.symlink(['a/b', 'c/', 'b/c'][s], p)
os.link(p, q) if not os.path.islink(p) else None
"""
MODES = """
(os.getcwd(), os.chmod(p, 0o700 + n), os.stat(p).st_mode)
(os.mkdir(p, 0o770 + t), os.stat(p).st_mode)
(os.close(os.open(p, os.O_CREAT | os.O_WRONLY, 0o660 + t)), os.stat(p).st_mode)
os.umask([0o022, 0o077, 0][s])
"""
NATIVE = """
import json, sys
runs = json.load(sys.stdin)
print(json.dumps([Player(root).play(steps) for root, steps in runs]))
"""


def make_steps(seed, calls):
    rng = random.Random(seed)

    def path():
        if rng.random() < 0.2:
            return rng.choice(["", "", ".", ".", "..", "./", "../", "./."])
        start = rng.choice(["", "", "", "", "./", "../", "ROOT/", "ROOT/a/"])
        end = rng.choice([""] * 12 + ["/", "/", "/.", "/..", "//"])
        return start + "/".join(rng.choices("abc", k=rng.choice([1, 1, 1, 2]))) + end

    choices = [line for line in (MAKING * 4 + calls).splitlines() if line]
    return [
        [rng.choice(choices), path(), path(), rng.randrange(3), rng.randrange(3), rng.randint(1, 7)]
        for _ in range(STEPS)
    ]


def compare(sandbox, folder, place, calls):
    roots = [folder.resolve() / f"native{seed}" for seed in range(SEEDS)]
    runs = [(str(root), make_steps(f"{place} {root.name}", calls)) for root in roots]
    native = python(PLAYER + NATIVE, input=json.dumps(runs), cwd=folder)
    assert native.returncode == 0, native.stderr
    for seed, ((_, steps), (expected, tree)) in enumerate(zip(runs, json.loads(native.stdout), strict=True)):
        (mounted := folder / f"mounted{seed}").mkdir()
        mounts = [Mount(mounted, "/work/top", "rw")] if place == "rw" else []
        result = sandbox.run(PLAYER + "Player('/work/top').play(steps)", inputs={"steps": steps}, mounts=mounts)
        assert result.status == "ok", result.error
        for number, (step, seen, wanted) in enumerate(zip(steps, result.value[0], expected, strict=True)):
            assert seen == wanted, f"seed {seed}, step {number}: {step}"
        assert result.value[1] == tree
        assert contents(mounted) == (tree if mounts else {})


@pytest.mark.parametrize(
    ("place", "calls"), [("scratch", CALLS + LINKS * 2 + MODES), ("rw", CALLS)], ids=["scratch", "rw"]
)
def test_the_guest_agrees_with_native_cpython(sandbox, tmp_path, place, calls):
    compare(sandbox, tmp_path, place, calls)


@pytest.mark.science
def test_the_scientific_guest_agrees_with_native_cpython(tmp_path):
    with Sandbox(guest="science") as sandbox:
        compare(sandbox, tmp_path, "scratch", CALLS + LINKS * 2)
