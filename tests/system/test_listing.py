"""Listings come from the host in pages."""

import pytest

from wasm_sandbox import Mount, Sandbox
from wasm_sandbox.system.host_folder import HostFolder
from wasm_sandbox.system.listing import Pages

GUESTS = ["default", pytest.param("science", marks=pytest.mark.science)]
NAMES = sorted(f"{number} \n{'é' * (number % 125)}" for number in range(500))


@pytest.fixture
def mounts(tmp_path):
    for name in NAMES:
        (tmp_path / name).touch()
    return [Mount(tmp_path, "/data", "rw")]


@pytest.mark.parametrize("guest", GUESTS)
def test_a_long_listing_is_whole_and_looks_up_no_entry(guest, mounts, monkeypatch):
    monkeypatch.delattr(HostFolder, "status")
    code = (
        "import os\n[os.listdir('/data'), [e.name for e in os.scandir('/data') if e.is_file()], os.listdir(b'/data')]"
    )
    with Sandbox(guest=guest) as sandbox:
        result = sandbox.run(code, mounts=mounts)
    assert (result.error, result.value) == (None, [NAMES] * 3)


def test_a_listing_between_two_pages_of_another_mixes_nothing(value, mounts):
    code = """
import os
from _sandbox.process import listing
def ask_late(*arguments, ask=listing.ask):
    listing.ask = ask
    os.listdir('/python')
    return ask(*arguments)
listing.ask = ask_late
os.listdir('/data')"""
    assert value(code, mounts=mounts) == NAMES


def test_a_listing_shows_the_changes_of_the_code_and_of_the_host(value, tmp_path):
    def change():
        for name in ("gone", "now a folder"):
            (tmp_path / name).unlink()
        (tmp_path / "now a folder").mkdir()

    for name in ("gone", "now a folder", "removed", "moved", "replaced"):
        (tmp_path / name).touch()
    code = """
import os
os.stat('gone'), os.stat('now a folder'), os.remove('removed'), os.rename('moved', 'new')
os.remove('replaced'), os.mkdir('replaced'), change()
{entry.name: entry.is_dir() for entry in os.scandir()}"""
    seen = value(code, tools=[change], mounts=[Mount(tmp_path, "/work", "overlay")])
    assert seen == {"new": False, "now a folder": True, "replaced": True}


@pytest.mark.parametrize("is_paged", [True, False])
def test_entries(value, monkeypatch, is_paged):
    monkeypatch.setattr(Pages, "is_offered", property(lambda _: is_paged, lambda *_: None), raising=False)
    code = """
import os
os.makedirs('a/d'), open('a/f', 'w').write('abc'), os.symlink('d', 'a/l'), os.symlink('none', 'a/n')
def described(e):
    assert isinstance(e, os.DirEntry) and e.inode() == os.lstat(e).st_ino
    return [repr(e), e.path, e.is_dir(), e.is_dir(follow_symlinks=False), e.is_file(), e.is_symlink()]
[*map(described, os.scandir('a/')), described(next(os.scandir('/dev')))]"""
    assert value(code) == [
        ["<DirEntry 'd'>", "a/d", True, True, False, False],
        ["<DirEntry 'f'>", "a/f", False, False, True, False],
        ["<DirEntry 'l'>", "a/l", True, False, False, True],
        ["<DirEntry 'n'>", "a/n", False, False, False, True],
        ["<DirEntry 'null'>", "/dev/null", False, False, False, False],
    ]
