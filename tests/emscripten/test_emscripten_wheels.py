"""Small side modules, as Emscripten writes them, are adapted and then run against a C library that Python plays."""

import random
from contextlib import suppress

import pytest
import wasmtime
from packaging.tags import Tag

from python_wasm.emscripten import Unsupported, adapt, is_linkable
from python_wasm.emscripten.rewrite import rewrite
from python_wasm.emscripten.support import Support
from python_wasm.emscripten.wheels import SUPPORT_FILE

ENGINE = wasmtime.Engine()
PATH, ADAPTED = "pkg/_m.cpython-314-wasm32-emscripten.so", "pkg/_m.cpython-314-wasm32-wasi.so"
SUPPORT_BASE, MODULE_BASE, SCRATCH, STACK = 1024, 8192, 16384, 65536
GLOBALS = {"_CLOCK_REALTIME": 100, "_CLOCK_MONOTONIC": 200, "stdout": 300, "__stack_pointer": STACK}
ENTRY = '(func (export "PyInit__m") (result i32) (i32.const 1))'


def side_module(text=ENTRY, imports="", linking="(mem-info (memory 64 2) (table 1 0))", memory="1"):
    return bytes(
        wasmtime.wat2wasm(f"""(module (@dylink.0 {linking})
          (import "env" "memory" (memory {memory})) (import "env" "__indirect_function_table" (table 1 funcref))
          (import "env" "__memory_base" (global $base i32)) (import "env" "__table_base" (global $slot i32))
          {imports} {text})""")
    )


class Guest:
    """Links the support library, and then modules. Set `libc[name]` to answer a call."""

    def __init__(self, files):
        self.store, self.stderr = wasmtime.Store(ENGINE), ""
        self.memory = wasmtime.Memory(self.store, wasmtime.MemoryType(wasmtime.Limits(1, None)))
        self.libc, self.exports, self.globals = {"write": self._write}, {}, {}
        self._link(files[SUPPORT_FILE], SUPPORT_BASE)
        if ADAPTED in files:
            self._link(files[ADAPTED], MODULE_BASE)

    def _link(self, library, base):
        module = wasmtime.Module(ENGINE, library)
        imports = [self._provide(item.name, item.type, base) for item in module.imports]
        self.exports |= dict(wasmtime.Instance(self.store, module, imports).exports(self.store).items())

    def _provide(self, name, kind, base):
        if name in self.exports:
            return self.exports[name]
        if isinstance(kind, wasmtime.FuncType):
            return wasmtime.Func(self.store, kind, lambda *arguments: self.libc[name](*arguments))
        if isinstance(kind, wasmtime.GlobalType):
            self.globals[name] = wasmtime.Global(self.store, kind, (GLOBALS | {"__memory_base": base}).get(name, 0))
            return self.globals[name]
        if isinstance(kind, wasmtime.TableType):
            return wasmtime.Table(self.store, wasmtime.TableType(kind.element, wasmtime.Limits(1, None)), None)
        return self.memory

    def _write(self, descriptor, address, size):
        assert descriptor == 2
        self.stderr += self.read(address, size).decode()
        return size

    def read(self, address, size):
        return bytes(self.memory.read(self.store, address, address + size))

    def call(self, name, *arguments):
        return self.exports[name](self.store, *arguments)


def linked(*arguments, **options):
    return Guest(adapt({PATH: side_module(*arguments, **options)}))


def names(library):
    module = wasmtime.Module(ENGINE, library)
    return [item.name for item in module.imports][4:], [item.name for item in module.exports]


@pytest.fixture(scope="module")
def support():
    return Support().library()


@pytest.fixture
def bridge(support):
    return Guest({SUPPORT_FILE: support})


@pytest.mark.parametrize(
    ("tag", "expected"),
    [
        ("cp314-cp314-pyemscripten_2026_0_wasm32", True),
        ("cp39-abi3-pyemscripten_2026_0_wasm32", True),
        ("cp310-abi3-pyodide_2025_0_wasm32", True),
        ("cp315-abi3-pyemscripten_2026_0_wasm32", False),
        ("cp313-cp313-pyemscripten_2025_0_wasm32", False),
        ("cp314-cp314t-pyemscripten_2026_0_wasm32", False),
        ("cp310-abi3-pyodide_2024_0_wasm32", False),
        ("py3-none-pyemscripten_2026_0_wasm32", False),
        ("cp314-cp314-manylinux_2_28_x86_64", False),
    ],
)
def test_which_wheels_are_tried(tag, expected):
    assert is_linkable(Tag(*tag.split("-"))) is expected


def test_modules_get_the_guests_suffix():
    files = adapt({PATH: side_module(), "top.abi3.so": side_module()})
    assert set(files) == {ADAPTED, "top.cpython-314-wasm32-wasi.so", SUPPORT_FILE}
    assert adapt({}) == {}


def test_a_module_is_set_up_in_order_when_it_is_first_imported():
    guest = linked("""
      (func $note (param i32)
        (i32.store (global.get $base) (i32.add (i32.mul (i32.load (global.get $base)) (i32.const 10)) (local.get 0))))
      (func (export "__wasm_call_ctors") (call $note (i32.const 3)))
      (func (export "__wasm_apply_data_relocs") (call $note (i32.const 2)))
      (func $start (call $note (i32.const 1))) (start $start)
      (func (export "PyInit__m") (result i32) (call $note (i32.const 4)) (i32.load (global.get $base)))""")
    assert guest.read(MODULE_BASE, 4) == bytes(4)
    assert [guest.call("PyInit__m"), guest.call("PyInit__m")] == [1234, 12344]


def test_a_module_gets_its_own_symbols_and_lends_them_to_no_other():
    library = side_module(
        f"""(global (export "state") i32 (i32.const 8)) (func (export "helper") (export "__wasm_call_ctors") (export "free")) {ENTRY}""",
        """(import "env" "helper" (func)) (import "GOT.mem" "state" (global (mut i32)))
           (import "env" "free" (func (param i32))) (import "GOT.mem" "PyLong_Type" (global (mut i32)))""",
    )
    private = ["private:pkg/_m:helper", "private:pkg/_m:state"]
    assert names(adapt({PATH: library})[ADAPTED]) == ([*private, "free", "PyLong_Type"], [*private, "PyInit__m"])


def test_code_with_handlers_runs_as_it_did_while_nothing_is_thrown():
    guest = linked(
        """(func $seven (result i32) (i32.const 7))
        (func $tail (result i32) (return_call $seven))
        (func (export "PyInit__m") (result i32)
          block (result i32)
            try (result i32)
              try (result i32) call $tail delegate 0
              try i32.const 30 i32.const 0 br_table 2 2 catch_all end
            catch $exception
              block try nop delegate 0 try nop catch_all rethrow 0 end end
            catch_all
              rethrow 0
            end
            drop i32.const -1
          end
          try (result i32) call $tail catch_all i32.const -1 end
          i32.add)""",
        '(import "env" "__cpp_exception" (tag $exception (param i32)))',
    )
    assert guest.call("PyInit__m") == 37


def test_a_throw_is_never_caught():
    guest = linked("""(tag $own) (export "own" (tag $own))
      (func (export "PyInit__m") (result i32) try throw $own catch $own end i32.const 1)""")
    with pytest.raises(wasmtime.Trap):
        guest.call("PyInit__m")


@pytest.mark.parametrize(
    ("symbol", "message"),
    [
        ("_Unwind_RaiseException", "panicked or threw an exception"),
        ("exit", "ended the process"),
        ("pthread_create", "needs another thread"),
        # The guest has both of these, with another `struct stat`.
        ("fstat", "called fstat, which the sandbox does not have"),
        ("_Py_fstat", "called _Py_fstat, which"),
        ('\\") %%imports é', 'called ") %%imports é, which'),
    ],
)
def test_a_call_that_cannot_be_right_ends_the_run_and_says_why(symbol, message):
    guest = linked(
        '(func (export "PyInit__m") (result i32) (call $f (i32.const 0)))',
        f'(import "env" "{symbol}" (func $f (param i32) (result i32)))',
    )
    with pytest.raises(wasmtime.Trap):
        guest.call("PyInit__m")
    assert guest.stderr.startswith(f"A package's compiled code {message}")


@pytest.mark.parametrize(
    ("path", "library", "reason"),
    [
        ("numpy/_core/_m.abi3.so", side_module(), 'guest="science"'),
        ("../_m.abi3.so", side_module(), "not an extension module"),
        ("/_m.abi3.so", side_module(), "not an extension module"),
        ("_m.cpython-313-wasm32-emscripten.so", side_module(), "not an extension module for Python 3.14"),
        (PATH, b"\x7fELF", "not a WebAssembly module"),
        (PATH, bytes(wasmtime.wat2wasm("(module)")), "not a shared library"),
        (PATH, side_module("(func)"), "ctypes"),
        (PATH, side_module(linking='(needed "libgfortran.so")'), "libgfortran.so"),
        (PATH, side_module(linking="(mem-info (memory 4000000000 0))"), "the limit is"),
        (PATH, side_module(memory="1 1 shared"), "threads"),
        (PATH, side_module(imports='(import "env" "_ZNSt9bad_allocC1Ev" (func))'), r"C\+\+ standard library"),
        (PATH, side_module(imports='(import "GOT.mem" "_PyRuntime" (global (mut i32)))'), "_PyRuntime"),
        (PATH, side_module(imports='(import "wasi_snapshot_preview1" "fd_write" (func))'), "fd_write"),
        (PATH, side_module(imports='(import "env" "clock_gettime" (func))'), "wrong arguments"),
        (PATH, side_module(imports='(import "env" "js" (func (param externref)))'), "JavaScript"),
        (PATH, side_module(f"{ENTRY} (func (drop (table.size)))"), "instruction fc 10"),
        (PATH, side_module(f"{ENTRY} (func (result i32))"), "not valid WebAssembly"),
        (PATH, side_module(f'{ENTRY} (data (i32.const 0) "x")'), "not its own"),
        (PATH, side_module(f'{ENTRY} (data (global.get $base) "{"x" * 65}")'), "not its own"),
        (PATH, side_module(f"{ENTRY} (elem (global.get $slot) func 0 0)"), "not its own"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_work_is_refused_with_the_reason(path, library, reason):
    with pytest.raises(Unsupported, match=reason):
        adapt({path: library})


def test_a_damaged_file_raises_nothing_but_unsupported():
    whole = side_module(
        f"""(global i32 (i32.const 1)) (func $f try call $g catch $tag drop end) (start $f) {ENTRY}
            (data (global.get $base) "abc") (elem (global.get $slot) func $f)""",
        '(import "env" "g" (func $g)) (import "env" "t" (tag $tag (param i32))) (import "GOT.func" "h" (global (mut i32)))',
    )
    chance, accepted = random.Random(0), 0
    for _ in range(3000):
        damaged = bytearray(whole[: chance.choice([len(whole), len(whole), chance.randrange(9, len(whole))])])
        damaged[chance.randrange(len(damaged))] = chance.choice([0, 1, 0x80, 0xFF, chance.randrange(256)])
        with suppress(Unsupported):
            accepted += bool(rewrite(bytes(damaged), "m", Support()))
    assert 0 < accepted < 3000


def test_clocks_are_given_by_address(bridge):
    bridge.libc |= {"clock_gettime": lambda clock, _: clock, "__errno_location": lambda: SCRATCH}
    clocks = [bridge.call("emscripten:clock_gettime", number, 0) for number in (0, 5, 1, 4, 7, 8, -1)]
    assert clocks == [100, 100, 200, 200, 200, -1, -1]
    assert bridge.read(SCRATCH, 1) == bytes([28])


@pytest.mark.parametrize("function", ["gmtime_r", "localtime_r", "mktime", "timegm"])
def test_libcs_longer_struct_tm_overwrites_nothing(bridge, function):
    def fill(*arguments):
        assert bridge.read(arguments[-1], 48) == b"a" * 44 + bytes(4)
        bridge.memory.write(bridge.store, b"b" * 48, arguments[-1])
        return 5

    bridge.libc[function] = fill
    bridge.memory.write(bridge.store, b"a" * 48, SCRATCH)
    arguments, expected = ((0, SCRATCH), SCRATCH) if function.endswith("_r") else ((SCRATCH,), 5)
    assert bridge.call(f"emscripten:{function}", *arguments) == expected
    assert bridge.read(SCRATCH, 48) == b"b" * 44 + b"a" * 4
    assert bridge.globals["__stack_pointer"].value(bridge.store) == STACK


def test_the_stdout_of_c_is_made_unbuffered(bridge):
    calls = []
    bridge.libc["setvbuf"] = lambda *arguments: calls.append(arguments) or 0
    bridge.memory.write(bridge.store, bytes([77]), GLOBALS["stdout"])
    bridge.call("__wasm_call_ctors")
    assert calls == [(77, 0, 2, 0)]


def test_printf_stops_only_for_a_long_double(bridge):
    def formats(text):
        bridge.memory.write(bridge.store, text + b"\0", SCRATCH)
        with suppress(wasmtime.Trap):
            return bridge.call("emscripten:snprintf", 1, 2, SCRATCH, 3) == 9
        return False

    bridge.libc["snprintf"] = lambda *arguments: 9 if arguments == (1, 2, SCRATCH, 3) else 0
    assert all(map(formats, [b"", b"%dL", b"L %s Lf", b"100%%Lf", b"%lld %5.2f"]))
    assert not any(map(formats, [b"%Lf", b"%d %+#10.*Lg", b"%%%Le"]))
    assert "long double" in bridge.stderr


def test_waiting_for_a_held_lock_ends_the_run(bridge):
    answers = iter([0, 10])
    bridge.libc["pthread_mutex_trylock"] = lambda _: next(answers)
    assert bridge.call("emscripten:pthread_mutex_lock", SCRATCH) == 0
    with pytest.raises(wasmtime.Trap):
        bridge.call("emscripten:pthread_mutex_lock", SCRATCH)
    assert "a lock that it holds" in bridge.stderr


def test_128_bit_arithmetic_agrees_with_pythons(bridge):
    def halves(number):
        return [int.from_bytes(number.to_bytes(16)[at : at + 8], signed=True) for at in (8, 0)]

    def result(function, *arguments):
        bridge.call(f"emscripten:{function}", SCRATCH, *arguments)
        return int.from_bytes(bridge.read(SCRATCH, 16), "little")

    chance, modulus = random.Random(0), 2**128
    for count in range(128):
        for a, b in [(modulus - 1, modulus - 1), (chance.getrandbits(128), chance.getrandbits(128))]:
            assert result("__multi3", *halves(a), *halves(b)) == a * b % modulus
            assert result("__ashlti3", *halves(a), count) == (a << count) % modulus
            assert result("__lshrti3", *halves(a), count) == a >> count
            assert result("__ashrti3", *halves(a), count) == (a - (a >> 127) * modulus >> count) % modulus
