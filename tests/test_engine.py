import os
import time

import pytest

from wasm_sandbox import SetupError
from wasm_sandbox._util.deadline import Deadline
from wasm_sandbox.engine import cache, native, start
from wasm_sandbox.engine.faults import GuestFault
from wasm_sandbox.engine.instance import Instance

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
