import os
import time
from importlib import metadata

import pytest

from wasm_sandbox import SetupError
from wasm_sandbox._util.deadline import Deadline
from wasm_sandbox.engine import cache, library, native, start
from wasm_sandbox.engine.faults import GuestFault
from wasm_sandbox.engine.instance import Instance

LARGE = b"sound" * 100_000
CALLER = """(module (import "host" "f" (func $f (param i32 i32))) (memory (export "memory") 1)
  (func (export "run") (call $f (i32.const {}) (i32.const {}))))"""


def run_caller(address, size, handler):
    instance = Instance(start.program_from_text(start.engine(), CALLER.format(address, size), {("host", "f"): handler}))
    try:
        instance.run(None, instance, Deadline(), fuel=10**6, memory_bytes=1 << 16)
    finally:
        instance.close()
    return instance


@pytest.mark.parametrize(("address", "size"), [(-1, 1), (1, -1), (65535, 2), (65537, 0)])
def test_addresses_outside_memory_are_refused(address, size):
    with pytest.raises(GuestFault, match="outside its memory"):
        run_caller(address, size, lambda instance, *span: instance.memory.read(*span))


def test_a_handlers_exception_comes_back_to_its_own_call():
    with pytest.raises(ZeroDivisionError):
        run_caller(0, 0, lambda *_: 1 / 0)


def test_a_closed_instance_cannot_be_touched():
    instance = run_caller(65535, 1, lambda instance, *span: instance.memory.read(*span) and None)
    instance.close()
    with pytest.raises(ValueError, match="released"):
        instance.memory.read(0, 1)


def test_the_self_test_can_fail(monkeypatch):
    monkeypatch.setattr(native, "global_set", lambda *_: None)
    with pytest.raises(SetupError):
        start.self_test(start.engine())


def test_the_library_is_the_one_that_wasmtime_loads():
    assert os.path.samefile(library.path(), native._library_chosen_by_wasmtime())
    assert library.version() == metadata.version("wasmtime")


def test_a_structure_that_outgrows_ours_is_noticed(monkeypatch):
    native.check_layouts()
    monkeypatch.setattr("wasmtime._ffi.wasmtime_instance_t", native.InstanceHandle * 2)
    with pytest.raises(native.NativeError):
        native.check_layouts()


@pytest.mark.parametrize(
    ("text", "error"),
    [('(module (import "a" "b" (memory 1)))', GuestFault), ("(module (func i32.add))", native.NativeError)],
)
def test_a_module_that_cannot_run_is_refused(text, error):
    with pytest.raises(error):
        start.program_from_text(start.engine(), text, {})


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("WASM_SANDBOX_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "fell_back_to_memory", False)
    return tmp_path


def test_an_entry_is_made_once_for_each_key(folder):
    assert [
        cache.fetch("test", key, lambda n=n: n).read_bytes() for key, n in [("a", b"1"), ("a", b"2"), ("b", b"3")]
    ] == [
        b"1",
        b"1",
        b"3",
    ]


@pytest.mark.parametrize("damage", [lambda path: path.write_bytes(b"sounD"), lambda path: path.chmod(0o666)])
def test_a_damaged_or_exposed_entry_is_made_again(folder, damage):
    damage(cache.fetch("test", "key", lambda: b"sound"))
    assert cache.fetch("test", "key", lambda: b"new").read_bytes() == b"new"


@pytest.fixture
def checked_entry(folder, monkeypatch):
    monkeypatch.setattr(cache, "_SETTLED_SECONDS", -1)
    for _ in range(2):
        entry = cache.fetch("test", "key", lambda: LARGE)
    return entry


def test_a_large_entry_is_read_through_only_once(checked_entry, monkeypatch):
    monkeypatch.setattr(cache, "_checksum", None)
    assert cache.fetch("test", "key", None) == checked_entry


def overwrite_and_keep_times(path):
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        path.write_bytes(LARGE.upper())
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("damage", [lambda path: os.truncate(path, 4096), overwrite_and_keep_times])
def test_damage_after_a_check_is_noticed(checked_entry, damage):
    damage(checked_entry)
    assert cache.fetch("test", "key", lambda: b"new").read_bytes() == b"new"


def test_a_check_of_a_file_that_has_just_changed_is_not_remembered(folder, monkeypatch):
    monkeypatch.setattr(cache, "_SETTLED_SECONDS", 3600)
    for _ in range(2):
        cache.fetch("test", "key", lambda: LARGE)
    assert not list(folder.glob("*.checked"))


def test_an_entry_in_use_is_kept(folder):
    used = cache.fetch("test", "used", lambda: b"used")
    os.utime(used, (0, time.time() - 31 * 86400))
    cache.fetch("test", "used", None)
    cache.fetch("test", "new", lambda: b"new")
    assert used.exists()


def test_a_damaged_entry_is_not_kept_by_being_looked_at(folder):
    damaged = cache.fetch("test", "key", lambda: b"sound")
    damaged.write_bytes(b"sounD")
    os.utime(damaged, (0, time.time() - 31 * 86400))
    cache.fetch("test", "key", lambda: b"new")
    assert not damaged.exists()


def test_a_folder_that_others_can_write_to_is_not_trusted(folder):
    cache.fetch("test", "key", lambda: b"planted")
    folder.chmod(0o777)
    assert cache.fetch("test", "key", lambda: b"own") == cache.InMemory(b"own")


def test_entries_unused_for_a_month_are_removed_and_nothing_else(folder):
    old, other = cache.fetch("test", "old", lambda: b"old"), folder / "notes.entry"
    other.touch()
    for path in (old, other):
        os.utime(path, (0, time.time() - 31 * 86400))
    cache.fetch("test", "new", lambda: b"new")
    assert (old.exists(), other.exists()) == (False, True)


def test_a_spare_is_reset_where_the_kernel_refuses_to_copy(value, monkeypatch):
    monkeypatch.setattr("wasm_sandbox.engine.rewinder._copy_in_kernel", lambda *_: -1)
    code = "import builtins; builtins.n = getattr(builtins, 'n', 0) + 1; n"
    assert [value(code) for _ in range(4)] == [1] * 4
