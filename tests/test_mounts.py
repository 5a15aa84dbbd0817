import os
import threading

import pytest
from support import FOREVER
from test_cli import cli

from wasm_sandbox import Limits, Mount, Sandbox, Tool, UsageError
from wasm_sandbox.system.host_folder import HostFolder


@pytest.fixture
def data(tmp_path):
    (tmp_path / "canary").write_text("canary")
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside" / "a").write_text("canary")
    folder = tmp_path / "data"
    (folder / "sub").mkdir(parents=True)
    (folder / "a").write_text("one")
    (folder / "sub" / "a").write_text("two")
    yield folder
    assert ((tmp_path / "canary").read_text(), tree(tmp_path / "outside")) == ("canary", {"a": "canary"})


def tree(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_text() for path in folder.rglob("*")}


def test_read_only_is_the_default(sandbox, data):
    result = sandbox.run("print(open('/data/sub/a').read())\nopen('/data/a', 'w')", mounts=[Mount(data, "/data")])
    assert result.stdout == "two\n"
    assert "Read-only file system" in result.error


def test_only_regular_files_and_folders_are_visible(value, data):
    (data / "link").symlink_to(data.parent / "canary")
    (data / "folder-link").symlink_to(data.parent / "outside")
    os.mkfifo(data / "pipe")
    open(os.fsencode(data) + b"/\xff", "w").close()
    paths = ["link", "folder-link/a", "pipe", "../canary", "sub/../../canary", str(data.parent / "canary")]
    code = "import os\nos.chdir('/data')\n[os.listdir(), [path for path in paths if os.path.lexists(path)]]"
    assert value(code, inputs={"paths": paths}, mounts=[Mount(data, "/data")]) == [["a", "sub"], []]


@pytest.mark.parametrize(("name", "target"), [("sub", "outside"), ("sub/a", "canary")])
@pytest.mark.parametrize(
    "use", ["file.read()", "file.write('x')", "open('/data/sub/a', 'w').write('x')", "os.remove('/data/sub/a')"]
)
def test_a_link_that_appears_during_the_run_is_not_followed(sandbox, data, name, target, use):
    def swap():
        (data / name).rename(data.parent / "away")
        (data / name).symlink_to(data.parent / target)

    code = f"import os\nfile = open('/data/sub/a', 'r+')\nswap()\nresult = {use}\nfile.close()\nresult"
    result = sandbox.run(code, tools=[swap], mounts=[Mount(data, "/data", "rw")])
    assert "canary" not in f"{result.value}{result.error}"


def test_racing_a_link_against_reads(sandbox, data):
    stop = threading.Event()
    (data / "link").symlink_to(data.parent / "outside")

    def flip():
        while not stop.is_set():
            for old, new in [("sub", "held"), ("link", "sub"), ("sub", "link"), ("held", "sub")]:
                (data / old).rename(data / new)

    flipper = threading.Thread(target=flip)
    flipper.start()
    try:
        seen = {sandbox.run("open('/data/sub/a').read()", mounts=[Mount(data, "/data")]).value for _ in range(200)}
    finally:
        stop.set()
        flipper.join()
    assert seen <= {None, "two"}


@pytest.mark.parametrize("ending", ["1 / 0", FOREVER, "import os; os.abort()"])
def test_a_failed_run_changes_nothing(sandbox, data, ending):
    before = tree(data)
    code = f"import shutil\nshutil.rmtree('/data/sub')\nopen('/data/a', 'w').write('new')\n{ending}"
    assert not sandbox.run(code, mounts=[Mount(data, "/data", "rw")], timeout_ms=300).is_success
    assert tree(data) == before


def test_a_file_is_replaced_whole_and_keeps_its_mode(value, data):
    (data / "a").chmod(0o640)
    code = "import os, shutil\nopen('/tmp/t', 'w').write('new')\nos.replace('/tmp/t', '/data/a')\nshutil.move('/data/sub', '/data/moved')"
    with (data / "a").open() as old:
        value(code, mounts=[Mount(data, "/data", "rw")])
        assert old.read() == "one"
    assert (tree(data), (data / "a").stat().st_mode & 0o777) == ({"a": "new", "moved": False, "moved/a": "two"}, 0o640)


def test_what_the_code_cannot_see_is_neither_replaced_nor_removed(sandbox, data):
    (data / "sub" / "link").symlink_to(data.parent / "canary")
    mounts, before = [Mount(data, "/data", "rw")], tree(data)
    error = sandbox.run("open('/data/a', 'w').write('x'); open('/data/sub/link', 'w').write('x')", mounts=mounts).error
    assert "none was saved" in error
    assert tree(data) == before
    assert sandbox.run("import shutil; shutil.rmtree('/data/sub')", mounts=mounts).is_success
    assert os.listdir(data / "sub") == ["link"]


def test_a_single_file(sandbox, data):
    mounts = [Mount(data / "a", "in/mine.txt", "rw")]
    result = sandbox.run("import os\nopen('in/mine.txt', 'a').write('!')\nos.listdir('in')", mounts=mounts)
    assert (result.value, result.files, (data / "a").read_text()) == (["mine.txt"], {}, "one!")
    assert "busy" in sandbox.run("import os; os.remove('in/mine.txt')", mounts=mounts).error


def test_mounts_nest_and_a_requests_mount_wins(data):
    with Sandbox(mounts=[Mount(data, "/data", "rw"), Mount(data, "/data/x/y")]) as sandbox:
        before = tree(data)
        assert sandbox.run("open('/data/x/y/a').read()").value == "one"
        assert sandbox.run("open('/data/x/y/a').read()", mounts=[Mount(data / "sub", "/data/x/y/")]).value == "two"
    assert tree(data) == before


def test_reading_is_lazy_and_holds_no_host_descriptor(value, data, monkeypatch):
    with (data / "large").open("wb") as file:
        file.truncate(1 << 30)
    monkeypatch.delattr(HostFolder, "names")
    code = """
before, files = descriptors(), [open('/data/large', 'rb') for _ in range(100)]
[sum(map(len, iter(lambda: files[0].read(1 << 20), b''))), descriptors() - before]"""
    tools = [Tool(lambda: len(os.listdir("/dev/fd")), name="descriptors")]
    size, opened = value(
        code, tools=tools, mounts=[Mount(data, "/data")], limits=Limits(file_bytes=0, memory_bytes=40 << 20)
    )
    assert size == 1 << 30
    assert opened <= 0


def test_a_changed_file_counts_against_the_quota(sandbox, data):
    fields = {"mounts": [Mount(data, "/data", "overlay")], "limits": Limits(file_bytes=3)}
    assert "No space left" in sandbox.run("open('/data/a', 'ab', 0).write(b'!')", **fields).error


def test_bad_mounts_raise(sandbox, data):
    for arguments in [(data, "/"), (data, "/python/x"), (data, ""), (data, "/a", "write"), (None, "/a")]:
        with pytest.raises(UsageError):
            Mount(*arguments)
    for mounts in [
        [Mount(data / "missing", "/a")],
        [Mount(data, "/a"), Mount(data, "/a/")],
        [str(data)],
        [Mount(data, "/d"), Mount(data, "/d/a/b")],
    ]:
        with pytest.raises(UsageError):
            sandbox.run("1", mounts=mounts)


def test_the_command_line(data):
    finished = cli(
        "run",
        "-c",
        "open('/o/b', 'w').write(open('/i/a').read())",
        "--mount",
        f"{data}:/i",
        "--mount",
        f"{data}/sub:/o:RW",
    )
    assert (finished.returncode, (data / "sub" / "b").read_text()) == (0, "one")
