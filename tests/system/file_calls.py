"""Makes file calls in a folder and reports what each gave. It runs both natively and in the guest."""

import errno
import os
import stat
import tempfile
from pathlib import Path

# Never open on either side.
CLOSED = 900
MODULES = {name: __import__(name) for name in ("glob", "shutil")}


def shape(status):
    if stat.S_ISDIR(status.st_mode):
        return "folder"
    return ["link" if stat.S_ISLNK(status.st_mode) else "file", status.st_size, status.st_nlink]


def contents(root):
    found = {}
    for folder, folders, files in os.walk(root):
        for path in (Path(folder, name) for name in folders + files):
            name = str(path.relative_to(root))
            found[name] = [os.readlink(path)] if path.is_symlink() else None if path.is_dir() else path.read_text()
    return found


def write(path, mode, text):
    with open(path, mode) as file:
        return file.write(text)


def read(path):
    with open(path) as file:
        return file.read()


def use_temporary_file(folder):
    descriptor, path = tempfile.mkstemp(dir=folder)
    os.close(descriptor)
    os.remove(path)


def use_temporary_folder(folder):
    with tempfile.TemporaryDirectory(dir=os.path.abspath(folder)) as path:
        write(f"{path}/a", "w", "a")


def names(entries):
    with entries:
        return sorted([entry.name, entry.path, entry.is_symlink()] for entry in entries)


class Player:
    def __init__(self, root):
        self.root = root
        self.held = {}

    def fd(self, slot):
        return self.held.get(slot, CLOSED)

    def hold(self, slot, descriptor):
        if slot in self.held:
            os.close(self.held[slot])
        self.held[slot] = descriptor

    def close(self, slot):
        descriptor = self.held.pop(slot, CLOSED)
        os.close(descriptor)
        os.fstat(descriptor)

    def copy_over(self, slot, other):
        if other in self.held:
            os.dup2(self.fd(slot), self.held[other])

    def if_file(self, slot, action):
        """What a position in a folder means depends on the file system."""
        return None if shape(os.fstat(self.fd(slot))) == "folder" else action(self.fd(slot))

    def play(self, steps):
        """Each step is an expression, in which `p` and `q` are paths, `s` and `t` slots, and `n` a small number."""
        os.umask(0o022)
        os.makedirs(f"{self.root}/a/b", exist_ok=True)
        os.chdir(f"{self.root}/a/b")
        seen = []
        for expression, p, q, s, t, n in steps:
            p, q = (path.replace("ROOT", self.root) for path in (p, q))
            if not (self.is_inside(p) and self.is_inside(q)):
                seen.append("outside")
                continue
            try:
                seen.append(
                    eval(expression, MODULES | globals() | {"self": self, "p": p, "q": q, "s": s, "t": t, "n": n})
                )
            except OSError as error:
                # Where both paths are bad, either may be reported.
                has_two_faults = not q and "q)" in expression
                seen.append("fails" if has_two_faults else errno.errorcode.get(error.errno, type(error).__name__))
        for descriptor in self.held.values():
            os.close(descriptor)
        os.chdir(self.root)
        return [repr(item).replace(self.root, "ROOT") for item in seen], contents(self.root)

    def is_inside(self, path):
        """No path may name the top or lead above it. No link's target has `..` or is absolute, so counting will do."""
        depth = 0 if path.startswith(self.root) else self.depth()
        for name in path.removeprefix(self.root).split("/"):
            depth += -1 if name == ".." else name not in ("", ".")
            if name == ".." and depth < 1:
                return False
        return depth >= 1

    def depth(self):
        depth = 0
        while not os.path.samefile("./" + "../" * depth, self.root):
            depth += 1
        return depth
