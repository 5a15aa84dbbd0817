import os
import threading
import time

import pytest
from support import FOREVER, cli

from wasm_sandbox import Limits, Mount, Sandbox, Tool, UsageError
from wasm_sandbox.system import changes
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
    for code in [
        "open('/data/sub/link', 'w')",
        "os.mkdir('/data/sub/link')",
        "os.rename('/data/a', '/data/sub/link')",
        "shutil.rmtree('/data/sub'); os.mkdir('/data/sub'); open('/data/sub/link', 'w')",
    ]:
        assert "PermissionError" in sandbox.run(f"import os, shutil; {code}", mounts=mounts).error
    error = sandbox.run("import os; os.rename('/data/sub', '/data/moved')", mounts=mounts).error
    assert "none was saved: sub cannot be moved" in error
    assert sandbox.run("open('/data/sub/link', 'w')", mounts=[Mount(data, "/data", "overlay")]).is_success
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
    monkeypatch.delattr(HostFolder, "entries")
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


def changer(path, how, text="a longer text"):
    def change():
        if how == "replace":
            path.with_name("next").write_text(text)
            path.with_name("next").replace(path)
        else:
            path.write_text(text)

    return [change]


@pytest.mark.parametrize("how", ["rewrite", "replace"])
@pytest.mark.parametrize("single", [False, True])
def test_each_open_and_stat_sees_the_hosts_file_as_it_is(value, data, how, single):
    mount = Mount(data / "a", "a", "rw") if single else Mount(data, "/work", "rw")
    code = "import os\nopen('a').read()\nchange()\nseen = [os.stat('a').st_size, open('a').read()]\nopen('a', 'a').write('!')\nseen"
    assert value(code, tools=changer(data / "a", how), mounts=[mount]) == [13, "a longer text"]
    assert (data / "a").read_text() == "a longer text!"


def test_a_file_that_the_host_removes_or_makes_a_folder(value, data):
    def change():
        (data / "sub" / "a").unlink()
        (data / "a").unlink()
        (data / "a").mkdir()

    code = "import os\nos.stat('a'), os.stat('sub/a')\nchange()\n[os.path.isdir('a'), os.listdir('sub'), os.path.exists('sub/a')]"
    assert value(code, tools=[change], mounts=[Mount(data, "/work", "rw")]) == [True, [], False]
    assert tree(data) == {"a": False, "sub": False}


@pytest.mark.parametrize(("how", "text"), [("rewrite", "a longer text"), ("rewrite", ""), ("replace", "two")])
@pytest.mark.parametrize(
    "use",
    ["file.read()", "file.write(b'!')", "open('a').read(); file.read()", "open('a', 'ab', 0).write(b'!'); file.read()"],
)
def test_an_open_file_never_mixes_two_versions(sandbox, data, how, text, use):
    code = f"file = open('a', 'r+b', 0)\nfile.read(1)\nchange()\n{use}"
    result = sandbox.run(code, tools=changer(data / "a", how, text), mounts=[Mount(data, "/work", "rw")])
    # The guest's libc has one error for every failed write.
    assert ("No space left" if use.startswith("file.write") else "I/O error") in result.error


def test_an_append_does_not_undo_a_later_change_by_the_host(sandbox, data):
    fields = {"tools": changer(data / "a", "rewrite"), "mounts": [Mount(data, "/work", "rw")]}
    assert "none was saved: a was changed" in sandbox.run("open('a', 'ab', 0).write(b'!'); change()", **fields).error
    assert (data / "a").read_text() == "a longer text"
    assert sandbox.run("open('a', 'wb', 0).write(b'!'); change()", **fields).is_success
    assert (data / "a").read_text() == "!"


@pytest.mark.parametrize("other", ["data", "data/sub", "data/a", "alias/sub", "."])
def test_rw_mounts_may_not_overlap(data, other):
    (data.parent / "alias").symlink_to(data)
    first, second = Mount(data, "/one", "rw"), Mount(data.parent / other, "/two", "rw")
    with pytest.raises(UsageError, match="overlap"):
        Sandbox(mounts=[first, second])
    with Sandbox(mounts=[first]) as sandbox:
        with pytest.raises(UsageError, match="overlap"):
            sandbox.run("1", mounts=[second])
        assert sandbox.run("1", mounts=[Mount(second.host_path, "/two")]).is_success


@pytest.mark.parametrize(
    ("code", "modes"),
    [
        ("os.rename('sub', 'new')", {"new": 0o700, "new/a": 0o600}),
        ("os.rename('sub', 'open')", {"open": 0o700}),
        ("os.renames('sub', 'x/y'); open('x/y/a', 'a').write('!')", {"x/y": 0o700, "x/y/a": 0o600}),
        ("os.rename('sub/a', 'b'); open('b', 'w').write('!')", {"b": 0o600}),
        ("os.rename('sub/a', 'a'); open('a', 'a').write('!')", {"a": 0o600}),
        ("open('t', 'w').close(); os.replace('t', 'sub/a')", {"sub/a": 0o600}),
        ("open('a', 'w').close(); os.replace('a', 'sub/a')", {"sub/a": 0o600}),
        ("os.rename('sub', 'new'); open('t', 'w').close(); os.replace('t', 'new/a')", {"new/a": 0o600}),
    ],
)
def test_modes_are_kept(value, data, code, modes):
    (data / "open").mkdir()
    (data / "sub").chmod(0o700)
    (data / "sub" / "a").chmod(0o600)
    value(f"import os; {code}", mounts=[Mount(data, "/work", "rw")])
    assert {name: (data / name).stat().st_mode & 0o777 for name in modes} == modes


@pytest.mark.parametrize("status", ["timeout", "cancelled"])
def test_staging_stops_with_the_run(sandbox, data, monkeypatch, status):
    for number in range(100):
        (data / "sub" / str(number)).touch()
    before, cancel, link, linked = tree(data), threading.Event(), os.link, []

    def slow_link(*arguments, **options):
        linked.append(link(*arguments, **options))
        cancel.set() if status == "cancelled" else time.sleep(0.05)

    monkeypatch.setattr(os, "link", slow_link)
    code = "import os; os.rename('sub', 'new')"
    result = sandbox.run(code, mounts=[Mount(data, "/work", "rw")], timeout_ms=1000, cancel=cancel)
    assert (result.status, tree(data)) == (status, before)
    assert 0 < len(linked) < 100


def test_a_huge_folder_is_not_moved(sandbox, data, monkeypatch):
    monkeypatch.setattr(changes, "MAX_MOVED_ENTRIES", 1)
    (data / "sub" / "b").touch()
    before = tree(data)
    error = sandbox.run("import os; os.rename('sub', 'new')", mounts=[Mount(data, "/work", "rw")]).error
    assert "none was saved: the folders that it moved hold more than 1 " in error
    assert tree(data) == before


def test_files_may_not_fall_in_an_rw_mount(sandbox, data):
    for mount, name in [((data, "/work"), "a"), ((data, "in"), "in/x/y"), ((data / "a", "a"), "./a")]:
        with pytest.raises(UsageError, match="rw mount"):
            sandbox.run("1", files={name: "new"}, mounts=[Mount(*mount, "rw")])
    mounts = [Mount(data, "in", "rw"), Mount(data, "in/o", "overlay")]
    assert sandbox.run("1", files={"in2": "", "in/o/a": ""}, mounts=mounts).is_success
    assert (data / "a").read_text() == "one"


@pytest.mark.parametrize("mode", ["overlay", "rw"])
def test_result_files_with_mounts_at_and_under_work(sandbox, data, mode):
    mounts = [Mount(data, "/work", mode), Mount(data.parent / "outside", "under", "overlay")]
    code = "import os\nos.rename('sub', 'new')\nfor name in 'a', 'b', 'under/a': open(name, 'ab', 0).write(b'!')"
    assert sandbox.run(code, mounts=mounts).files == {"a": b"one!", "b": b"!"}
