"""A folder that is removed while it is open. Its `..` still works, but must not let a guest fill the host's memory."""

import errno

import pytest

from python_wasm.runner.process.reserved import REMOVED
from wasm_sandbox import Limits, Mount, Sandbox
from wasm_sandbox._util.deadline import Deadline
from wasm_sandbox.sessions.checks import check_layout
from wasm_sandbox.system.bounds import MAX_DEPTH
from wasm_sandbox.system.frozen import freeze
from wasm_sandbox.system.live_io import LiveIO
from wasm_sandbox.system.system import System


@pytest.fixture
def system():
    return System(LiveIO(Deadline(), Limits()), Limits(), {})


def test_its_way_up_lasts_into_the_next_turn(sandbox):
    with sandbox.session() as first:
        first.run("import os; os.makedirs('a/b'); held = os.open('a/b', os.O_RDONLY); os.removedirs('a/b')")
        saved = first.save(compact=True)
    with sandbox.load(saved) as session:
        result = session.run("os.close(os.open('../../made', os.O_CREAT | os.O_WRONLY, dir_fd=held))")
    assert (result.error, result.files) == (None, {"made": b""})


def test_it_stays_empty_when_the_host_fills_its_place(tmp_path):
    (tmp_path / "a").mkdir()

    def fill():
        (tmp_path / "a/new").write_text("x")

    code = "import os; held = os.open('/data/a', os.O_RDONLY); os.rmdir('/data/a'); fill(); os.stat('new', dir_fd=held)"
    with Sandbox(tools=[fill], mounts=[Mount(tmp_path, "/data", "overlay")]) as sandbox:
        assert "FileNotFoundError" in (sandbox.run(code).error or "")


def test_the_name_for_one_makes_no_endless_chain(system):
    files = system.files
    deepest = files.open(system.state.tree.root, "/".join([REMOVED] * MAX_DEPTH), read=True).node
    with pytest.raises(OSError) as refusal:
        files.open(deepest, REMOVED, read=True)
    assert refusal.value.errno == errno.ENAMETOOLONG


def test_removing_each_parent_in_turn_makes_no_endless_chain(system):
    files, work = system.files, system.state.tree.root.entries["work"]
    files.make_directory(work, "inner")
    first = files.open(work, "inner", read=True).node
    for _ in range(3 * MAX_DEPTH):
        files.make_directory(work, "outer")
        files.rename(work, "inner", work, "outer/inner")
        files.remove_directory(work, "outer/inner")
        files.rename(work, "outer", work, "inner")
    assert len(list(first.former_parents())) == MAX_DEPTH


@pytest.mark.parametrize("offset", [0, 1, -99])
def test_a_saved_way_up_must_lead_to_an_earlier_node(system, offset):
    system.handles.add(system.files.open(system.state.tree.root, REMOVED, read=True))
    layout = freeze(system.state).layout
    check_layout(layout, Limits())
    layout.nodes[-1] = layout.nodes[-1]._replace(former_parent=len(layout.nodes) - 1 + offset)
    with pytest.raises(ValueError):
        check_layout(layout, Limits())
