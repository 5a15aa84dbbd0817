"""Hostile C and hostile libraries. These download CPython's headers."""

import pytest
from fake_packages import c_module

from python_wasm.build.wasm.binary import Unsupported
from python_wasm.native import SUFFIX
from python_wasm.native.hollow import hollow
from wasm_sandbox import SetupError
from wasm_sandbox.engine.module import wasm_from_text
from wasm_sandbox.guests.native.build import Build
from wasm_sandbox.guests.native.compiler import compiling
from wasm_sandbox.guests.native.linker import link_builds
from wasm_sandbox.guests.native.recipes import Recipe
from wasm_sandbox.guests.native.refusal import Unlinkable

pytestmark = pytest.mark.native


def compiled(extra, answer="42", **recipe):
    files = {"core.c": c_module(extra, answer).encode(), "own/secret.h": b"#define SECRET 1"}
    with compiling(files) as compiler:
        return compiler.library("core", Recipe(name="core", sources=["core.c"], **recipe))


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ('#include "PATH"', "file not found"),
        ('#include "../../../../../../..PATH"', "file not found"),
        ("#include <../../../../../../../../../../../../..PATH>", "file not found"),
        ('#include "secret.h"', "file not found"),
        ('char stolen[] = {\n#embed "PATH"\n};', "file not found"),
        (r'__asm__(".section .data.x,\"\",@\n.incbin \"PATH\"");', "inline assembly is disabled"),
        (r'void f(void) { __asm__(".include \"PATH\""); }', "inline assembly is disabled"),
    ],
)
def test_c_cannot_read_a_file_of_the_host(code, error, tmp_path):
    (secret := tmp_path / "secret.h").write_text("#define SECRET 1")
    with pytest.raises(Unlinkable, match=error):
        compiled(code.replace("PATH", str(secret)), include_folders=[f"../..{tmp_path}", str(tmp_path)])


def test_c_can_read_its_own_files_and_gives_the_same_library_each_time():
    code = '#include "secret.h"\n_Static_assert(sizeof(long) == SIZEOF_LONG, "");'
    first, second = (compiled(code, "SECRET + (long) __FILE__ __TIME__", include_folders=["own"]) for _ in range(2))
    assert first == second and b"PyInit_core" in first


def test_c_that_starts_threads_is_refused():
    with pytest.raises(Unlinkable, match="starts threads"):
        compiled("#include <pthread.h>", "pthread_create(0, 0, 0, 0)")


@pytest.mark.parametrize("address", ["(i32.const 1024)", "(i32.add (global.get 0) (i32.const 4))"])
def test_a_library_cannot_write_into_the_interpreter_while_it_is_linked(address):
    text = """(module (@dylink.0 (mem-info (memory 4 0))) (import "env" "memory" (memory 0))
        (import "env" "__memory_base" (global i32)) (func) (data (offset %s) "data"))"""
    assert hollow(wasm_from_text(text % "(global.get 0)"), 0).library.endswith(b"data")
    with pytest.raises(Unsupported, match="writes data outside its own"):
        hollow(wasm_from_text(text % address), 0)


def test_the_linker_names_a_function_that_the_guest_lacks():
    build = Build(wasi={f"core{SUFFIX}": compiled("int fork(void), elsewhere(void);", "fork() + elsewhere()")})
    with pytest.raises(SetupError, match=r"core\S+ needs (fork, elsewhere|elsewhere, fork), which the guest does not"):
        link_builds([build])
