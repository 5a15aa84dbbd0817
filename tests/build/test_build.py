import hashlib
import io
import json
import shutil
import zipfile
import zlib

import pytest
import wasmtime
from components import component, fuse_sample
from hypothesis import given
from hypothesis import strategies as st

import python_wasm
from python_wasm import locate
from python_wasm.build import patches, pipeline, tuning
from python_wasm.build.wasm import binary
from python_wasm.build.wasm.binary import Unsupported
from python_wasm.build.wasm.module import encode_module, parse_module
from python_wasm.build.wasm.profile import parse_profile
from python_wasm.build.wasm.steps import decode


def instantiate(module, *imports):
    store = wasmtime.Store()
    kind = wasmtime.FuncType([wasmtime.ValType.i32()], [])
    compiled = wasmtime.Module(store.engine, encode_module(module))
    return store, wasmtime.Instance(store, compiled, [wasmtime.Func(store, kind, f) for f in imports]).exports(store)


def test_the_fused_module_does_what_the_component_did():
    module, logged = fuse_sample(component()), []
    store, exports = instantiate(module, logged.append)
    assert [exports["run"](store), exports["run"](store)] == [114, 114]
    assert (logged, exports["global0"].value(store)) == ([11, 12], 12)
    assert [(item.module, item.name) for item in module.imports] == [("host", "log")]
    assert (sorted(function.name for function in module.functions), len(module.globals)) == (["double", "run"], 1)


@pytest.mark.parametrize(
    ("extra", "reason"),
    [
        ("(func $f) (start $f)", "section 8"),
        ("(memory 1)", "2 memories"),
        ("(table 1 funcref)", "2 tables"),
        ('(data "passive")', "mode"),
        ('(data (i32.const 65536) "x")', "outside"),
        ("(global f32 (f32.const 0))", "type"),
        (
            "(func $f (table.set (i32.const 0) (table.get (i32.const 0)))) (elem (i32.const 0) func $f)",
            "instruction 25",
        ),
        # Its result depends on the processor.
        (
            "(func $f (param v128) (drop (i32x4.relaxed_trunc_f32x4_s (local.get 0)))) (elem (i32.const 0) func $f)",
            "instruction fd",
        ),
    ],
)
def test_the_fuser_refuses_what_it_does_not_understand(extra, reason):
    with pytest.raises(Unsupported, match=reason):
        fuse_sample(component(extra))


@given(st.integers(-(2**63), 2**63 - 1))
def test_numbers_survive_encoding(number):
    assert binary.Reader(binary.signed(number)).signed() == number
    assert binary.Reader(binary.unsigned(abs(number))).unsigned() == abs(number)


def test_stack_padding_is_undone_on_every_way_out():
    text = """(module (global (export "sp") (mut i32) (i32.const 1048576))
      (func $f (export "f") (param i32) (result i32)
        (block (if (i32.eqz (local.get 0)) (then (return (global.get 0)))))
        (drop (br_if 0 (i32.const 1) (i32.eq (local.get 0) (i32.const 1))))
        (i32.const 2)))"""
    module = parse_module(bytes(wasmtime.wat2wasm(text)))
    patches.pad_stack(module.function_named("f"), patches.stack_pointer(module), 64)
    store, exports = instantiate(module)
    assert [exports["f"](store, n) for n in range(3)] == [1048576 - 64, 1, 2]
    assert exports["sp"].value(store) == 1048576


@pytest.mark.parametrize("wrap", ["(x for x in node)", "deque([node])", "map(abs, node)", "frozenset([node])"])
def test_a_deep_chain_of_any_type_is_freed(value, wrap):
    code = f"from collections import deque\nnode = ()\nfor _ in range(300_000): node = {wrap}\nnode = None\n'freed'"
    assert value(code) == "freed"


@pytest.mark.parametrize("wrap", ["({},)", "{{1: {}}}", "frozenset([{}])"])
def test_a_deep_comparison_ends_before_the_engines_stack_does(sandbox, wrap):
    code = f"a = b = ()\nfor _ in range(100_000): a, b = {wrap.format('a')}, {wrap.format('b')}\na == b"
    assert "RecursionError" in sandbox.run(code).error


@pytest.mark.slow
def test_the_profile_fits_the_functions_that_are_called_most(tmp_path):
    module = pipeline.untuned_module(pipeline.componentize("boot", tmp_path))
    profile = parse_profile(tuning.PROFILE.read_text())
    busiest = set(sorted(profile, key=lambda key: -profile[key].runs[0])[:100])
    names = {name for name, _ in busiest}
    found = {(function.name, len(decode(function).steps)) for function in module.functions if function.name in names}
    assert busiest <= found, "run benchmarks/guest_profile.py"
    # The profile names a pointer's target by its slot in the table, and linking another library moves the slots.
    table = {slot: index for start, indexes in module.elements for slot, index in enumerate(indexes, start.offset)}
    ((_, slot),) = next(counts.callees for (name, _), counts in profile.items() if name == "PyObject_Free")
    assert table[slot] == module.index_of("_PyMem_RawFree"), "run benchmarks/guest_profile.py"


def test_a_patch_that_does_not_fit_is_refused():
    module = fuse_sample(component())
    with pytest.raises(Unsupported, match="1 times, not 2"):
        patches.replace_constant(module.function_named("double"), 2, 3, expected=2)
    with pytest.raises(Unsupported, match="0 functions"):
        patches.patch(module)


@pytest.fixture
def stale(tmp_path):
    package = tmp_path / "python_wasm"
    shutil.copytree(locate.PACKAGE, package)
    assert python_wasm.guest_files(package).module.is_relative_to(package)
    with (package / "build" / "apps" / "boot.py").open("a") as file:
        file.write("# changed\n")
    return package


def test_a_stale_guest_is_reported_without_the_build_tools(stale, monkeypatch):
    monkeypatch.setattr(locate, "find_spec", lambda name: None)
    with pytest.raises(python_wasm.BuildError, match="does not match its sources"):
        python_wasm.guest_files(stale)


def library_files(guest):
    with zipfile.ZipFile(io.BytesIO(zlib.decompress(guest.library.read_bytes()))) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.mark.slow
def test_a_stale_guest_is_rebuilt_and_differs_only_by_what_changed(stale, monkeypatch):
    monkeypatch.setattr(pipeline, "HERE", stale / "build")
    before = python_wasm.guest_files()
    after = python_wasm.guest_files(stale)
    assert after.module_hash == before.module_hash
    assert after.library_hash != before.library_hash
    old, new = library_files(before), library_files(after)
    assert list(old) == list(new)
    assert [name for name in old if old[name] != new[name]] == [".startup/0/boot.py"]
    assert json.loads((stale / "_built" / "manifest.json").read_text())[locate.MODULE] == after.module_hash
    for file, file_hash in ((after.module, after.module_hash), (after.library, after.library_hash)):
        content = zlib.decompress(file.read_bytes())
        assert hashlib.sha256(content).hexdigest() == file_hash
        assert str(stale).encode() not in content
    assert {"cpython.txt", "tzdata-LICENSE"} <= {path.name for path in (stale / "_built/licences").iterdir()}


@pytest.mark.parametrize("package", ["componentize-py", "tzdata"])
def test_another_version_of_what_the_guest_holds_is_refused(tmp_path, monkeypatch, package):
    monkeypatch.setitem(pipeline.PINS, package, "0.0.1")
    with pytest.raises(python_wasm.BuildError, match=rf"{package} 0\.0\.1"):
        pipeline.build(tmp_path / "built", "hash")


def test_a_build_removes_what_a_killed_one_left(tmp_path, monkeypatch):
    for name in ("_built/manifest.json", "_built.x1y2/output/half", "_built.lock", "_builtin/kept"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    monkeypatch.setitem(pipeline.PINS, "tzdata", "0.0.1")
    with pytest.raises(python_wasm.BuildError):
        pipeline.build(tmp_path / "_built", "hash")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["_built", "_built.lock", "_builtin"]
