"""Links live in the scratch folders only. `test_file_calls.py` compares their everyday use with native CPython."""

import os
from types import SimpleNamespace

import pytest

from wasm_sandbox import Limits, LoadError, Mount
from wasm_sandbox.sessions.checks import check_layout
from wasm_sandbox.system.frozen import freeze, thaw
from wasm_sandbox.system.host_io import Origin
from wasm_sandbox.system.layers import Bundle
from wasm_sandbox.system.system import System, new_state
from wasm_sandbox.system.tree import MountKind

PRELUDE = """
import errno, os
def errno_of(action, *arguments):
    try: action(*arguments)
    except OSError as error: return errno.errorcode[error.errno]
"""


def test_a_link_leads_only_through_the_virtual_tree(value, tmp_path):
    (tmp_path / "secret").write_text("secret")
    code = "os.symlink(path, 'a'); os.symlink('../../..' + path, 'b'); os.symlink('../../..', 'c')\n"
    code += "[errno_of(open, 'a'), errno_of(open, 'b'), os.path.samefile('c', '/')]"
    assert value(PRELUDE + code, inputs={"path": str(tmp_path / "secret")}) == ["ENOENT", "ENOENT", True]


def test_a_loop_ends(value):
    assert value(PRELUDE + "os.symlink('a', 'b'); os.symlink('b', 'a'); errno_of(open, 'a')") == "ELOOP"


def test_no_link_gets_into_a_mount(value, tmp_path):
    (tmp_path / "old").write_text("old")
    code = """
os.mkdir('d'); os.symlink('/', 'd/soft'); open('a', 'w').close(); os.link('a', 'b')
[errno_of(os.symlink, '/', '/data/x'), errno_of(os.link, '/data/old', '/data/x'), errno_of(os.link, 'a', '/data/x'),
 errno_of(os.link, '/data/old', 'x'), *(errno_of(os.rename, path, '/data/x') for path in ('d', 'd/soft', 'b'))]"""
    assert value(PRELUDE + code, mounts=[Mount(tmp_path, "/data", "rw")]) == ["EPERM"] * 2 + ["EXDEV"] * 5
    assert os.listdir(tmp_path) == ["old"]


def test_a_given_file_replaces_a_link(sandbox, tmp_path):
    mounts = [Mount(tmp_path, "/data", "rw")]
    with sandbox.session() as session:
        session.run("import os; os.symlink('/data/a', 'a')")
        assert session.run("open('a').read()", files={"a": "given"}, mounts=mounts).value == "given"
    assert os.listdir(tmp_path) == []


def test_the_result_has_each_hard_link_and_no_symbolic_one(sandbox):
    result = sandbox.run(
        "import os; os.link('a', 'b'); os.symlink('a', 'c'); open('c', 'a').write('y')", files={"a": "x"}
    )
    assert result.files == {"a": b"xy", "b": b"xy"}


def test_each_name_counts_against_the_quota(value):
    code = "[errno_of(os.link, 'a', 'b'), errno_of(os.link, 'a', 'c'), errno_of(os.truncate, 'a', 51),"
    code += " os.remove('b'), errno_of(os.truncate, 'a', 100)]"
    seen = value(PRELUDE + code, files={"a": bytes(40)}, limits=Limits(file_bytes=100))
    assert seen == [None, "ENOSPC", "ENOSPC", None, None]


def test_links_and_modes_are_saved(sandbox):
    with sandbox.session() as session:
        session.run(
            "import os; os.link('a', '/tmp/b'); os.symlink('/tmp/b', 'c'); os.chmod('a', 0o600)", files={"a": "x"}
        )
        saved = session.save()
    with sandbox.load(saved) as session:
        code = "open('c', 'a').write('y'); [open('a').read(), os.stat('c').st_nlink, os.stat('c').st_mode & 0o777]"
        assert session.run(code).value == ["xy", 2, 0o600]


def test_an_archive_keeps_its_links_modes_and_times(value):
    code = """
import os, tarfile
os.mkdir('d'); open('d/a', 'w').close(); os.chmod('d/a', 0o700); os.utime('d/a', (5, 5)); os.symlink('a', 'd/b')
with tarfile.open('t', 'w') as archive: archive.add('d', filter=lambda entry: entry.replace(uid=7, uname='other', deep=False))
tarfile.open('t').extractall('out', filter='tar')
[os.readlink('out/d/b'), os.stat('out/d/b').st_mode & 0o777, os.stat('out/d/b').st_mtime]"""
    assert value(code) == ["a", 0o700, 5]


def layout_with(*changes):
    """The root, a mount at /data, a file of 10 bytes, and a copy of that file's record for each change."""
    frozen = freeze(new_state(Limits(), 0))
    (root,) = frozen.layout.nodes
    file = root._replace(parent=0, name="a", is_directory=False, counted=True, pinned=False, size=10)
    others = [file._replace(name=f"n{number}", **change) for number, change in enumerate(changes)]
    nodes = [root, root._replace(parent=0, name="data", mount=MountKind("rw")), file, *others]
    return frozen._replace(layout=frozen.layout._replace(nodes=nodes), contents=[b"a" * node.size for node in nodes])


@pytest.mark.parametrize(
    "change",
    [
        *({"same_as": index, "size": 0} for index in (-1, 0, 1, 3, 9)),
        {"same_as": 2},
        {"kind": "link", "size": 5000},
        {"kind": "null"},
        {"kind": "link", "is_directory": True, "size": 0},
        {"mode": 1 << 40},
    ],
    ids=str,
)
def test_a_saved_link_is_checked(change):
    check_layout(layout_with({"same_as": 2, "size": 0}, {"kind": "link"}).layout, Limits())
    with pytest.raises(ValueError):
        check_layout(layout_with(change).layout, Limits())


def test_saved_hard_links_are_bounded():
    with pytest.raises(LoadError, match="hard links"):
        check_layout(layout_with(*[{"same_as": 2, "size": 0}] * 11).layout, Limits(file_bytes=100))


def test_a_saved_link_inside_a_mount_is_dropped():
    frozen = layout_with({"parent": 1, "kind": "link"}, {"parent": 1, "same_as": 2, "size": 0}, {"parent": 1})
    assert list(thaw(frozen, Limits(), {"/data": MountKind("rw")}).tree.mounts["/data"].entries) == ["n2"]


def test_the_first_release_finds_no_devices_or_links():
    """Its paused runs must meet the same system when they are replayed."""
    outside = SimpleNamespace(origin=lambda: Origin(b"", 1), elapsed_ns=lambda: 0)
    files = System(outside, Limits(), {"/runner": Bundle({"_sandbox/stdio.py": b""})}).files
    assert files.tree.names(files.tree.root) == ["runner", "tmp", "work"]
    with pytest.raises(OSError, match="not supported"):
        files.make_symbolic_link("a", files.tree.root, "work/b")
