"""The passes that make the guest faster must not change what any code does."""

import pytest
import wasmtime
from hypothesis import example, given
from hypothesis import strategies as st

from python_wasm.build import tuning
from python_wasm.build.wasm import code, inline
from python_wasm.build.wasm.binary import Unsupported
from python_wasm.build.wasm.counters import Counters
from python_wasm.build.wasm.module import encode_module, parse_module
from python_wasm.build.wasm.offsets import fold_offsets
from python_wasm.build.wasm.profile import format_profile, parse_profile
from python_wasm.build.wasm.steps import decode, encode

ENGINE = wasmtime.Engine()
MEMORY = '(memory (export "memory") 1)'
# Too long to be inlined without a profile.
PADDING = "(drop (i32.const 0))" * 10
POINTERS = f"""{MEMORY} (table 4 funcref) (elem (i32.const 0) func $double $negate $other_type)
  (func $double (param i32) (result i32) {PADDING} (i32.mul (local.get 0) (i32.const 2)))
  (func $negate (param i32) (result i32) {PADDING} (i32.sub (i32.const 0) (local.get 0)))
  (func $other_type (param i64) (result i32) (i32.const 0))
  (func $f (export "f") (param i32) (result i32) (call_indirect (param i32) (result i32) (i32.const 21) (local.get 0)))"""


def parse(text):
    return parse_module(bytes(wasmtime.wat2wasm(f"(module {text})")))


def start(module):
    store = wasmtime.Store(ENGINE)
    exports = wasmtime.Instance(store, wasmtime.Module(ENGINE, encode_module(module)), []).exports(store)
    return lambda argument: exports["f"](store, argument), lambda *span: exports["memory"].read(store, *span)


def trained(text, arguments, weight=10**6):
    module, profile = parse(text), {}
    counters = Counters(module)
    call, read = start(module)
    for argument in arguments:
        call(argument)
    counters.add(profile, memoryview(read(counters.address, counters.address + counters.size)).cast("I"), weight)
    return parse_profile(format_profile(profile))


def tuned(text, profile):
    tuning.tune(module := parse(text), profile)
    return module


def opcodes(module):
    return [step.opcode for step in decode(module.function_named("f")).steps]


def test_a_profile_counts_branches_and_the_callees_of_pointers():
    text = f'{MEMORY} (func $f (export "f") (param i32) (if (local.get 0) (then nop) (else nop)) nop)'
    assert format_profile(trained(text, [0, 1, 1], weight=1)) == "f 7 0:3 2:2 4:1 6:3\n"
    assert trained(POINTERS, [0, 1, 1], weight=1)["f", 3].callees == {(2, 0): 1, (2, 1): 2}


def test_the_usual_callee_is_inlined_and_any_other_is_still_called():
    module = tuned(POINTERS, trained(POINTERS, [0]))
    assert code.IF in opcodes(module) and code.CALL not in opcodes(module)
    call, _ = start(module)
    assert [call(0), call(1)] == [42, -21]


@pytest.mark.parametrize("slot", [2, 3, 4])
def test_a_wrong_profile_does_not_make_a_bad_pointer_callable(slot):
    call, _ = start(tuned(POINTERS, parse_profile(f"f 3 0:1000000 2>{slot}:1000000")))
    with pytest.raises(wasmtime.Trap):
        call(slot)


def test_a_function_that_has_changed_has_no_counts():
    changed = POINTERS.replace("(call_indirect", "nop (call_indirect")
    assert code.IF not in opcodes(tuned(changed, trained(POINTERS, [0])))


def test_only_the_calls_that_are_common_are_inlined():
    text = f"""{MEMORY} (func $g {PADDING})
      (func $f (export "f") (param i32) (if (local.get 0) (then (call $g)) (else (call $g))))"""
    assert opcodes(tuned(text, trained(text, [1]))).count(code.CALL) == 1


def test_inlining_stops_when_a_function_is_too_large(monkeypatch):
    monkeypatch.setattr(inline, "_MOST_STEPS", 1000)
    chain = "".join(f"(func $g{n} (call $g{n + 1}) (call $g{n + 1}))" for n in range(14))
    assert len(opcodes(tuned(f"(func $f (call $g0)) {chain} (func $g14)", {}))) < 1100


def test_a_tail_call_is_refused():
    with pytest.raises(Unsupported, match="tail call"):
        tuned("(func $f (return_call $f))", {})


@pytest.mark.parametrize(
    ("access", "additions_left"),
    [
        ("(drop (i32.load offset=4 (i32.add (local.get 0) (i32.const 8))))", 0),
        ("(i32.store (i32.add (local.get 0) (i32.const 8)) (i32.add (local.get 0) (i32.const 4)))", 1),
        ("(drop (i32.load (local.tee 0 (i32.add (local.get 0) (i32.const 8)))))", 1),
        ("(drop (i32.load (i32.add (local.get 0) (i32.const -8))))", 1),
        # A table's address, to which a negative index may be added.
        ("(drop (i32.load (i32.add (local.get 0) (i32.const 20000))))", 1),
        ("(drop (i32.load offset=20000 (i32.add (local.get 0) (i32.const 8))))", 1),
        ("(drop (i32.load (block (result i32) (i32.add (local.get 0) (i32.const 8)))))", 1),
    ],
)
def test_only_a_small_constant_moves_into_an_access(access, additions_left):
    module = parse(f"{MEMORY} (func $f (param i32) {access})")
    fold_offsets(source := decode(module.functions[0]))
    encode(source, module.functions[0])
    assert opcodes(module).count(code.I32_ADD) == additions_left


LOCAL, SMALL = st.integers(0, 3), st.integers(0, 9)
ADDRESS = "(i32.add (i32.and {} (i32.const 15)) (i32.const {}))"
VALUES = st.recursive(
    st.builds("(local.get {})".format, LOCAL) | st.builds("(i32.const {})".format, SMALL),
    lambda value: (
        st.builds("(i32.{} {} {})".format, st.sampled_from(["add", "sub", "lt_u"]), value, value)
        | st.builds("(local.tee {} {})".format, LOCAL, value)
        | st.builds(f"(i32.load {ADDRESS})".format, value, SMALL)
    ),
    max_leaves=3,
)
STATEMENTS = st.recursive(
    st.builds("(local.set {} {})".format, LOCAL, VALUES)
    | st.builds(f"(i32.store {ADDRESS} {{}})".format, VALUES, SMALL, VALUES)
    | st.builds("(br_if ${} {})".format, st.sampled_from("ab"), VALUES)
    | st.builds("(br_table $a $b {})".format, VALUES)
    | st.builds("(return {})".format, VALUES),
    lambda inner: (
        st.builds("{} {}".format, inner, inner)
        | st.builds("({} {})".format, st.sampled_from(["block $a", "block $b", "loop"]), inner)
        | st.builds("(if {} (then {}))".format, VALUES, inner)
        | st.builds("(if {} (then {}) (else {}))".format, VALUES, inner, inner)
    ),
    max_leaves=10,
)


@given(STATEMENTS)
@example("(if (local.get 0) (then (local.set 1 (i32.const 5))))")
def test_tuned_code_does_the_same(statements):
    # Called in a loop, so that a local that was not cleared would show what the last call left in it.
    text = f"""{MEMORY}
      (func $g (param i32) (result i32) (local i32 i32 i32)
        (block $a (block $b {statements}))
        (i32.add (local.get 1) (local.get 2))
        (local.set 1 (local.tee 2 (local.tee 3 (i32.const 77)))))
      (func $f (export "f") (param i32) (result i32) (local i32)
        (loop
          (local.set 1 (i32.add (i32.mul (local.get 1) (i32.const 31)) (call $g (local.get 0))))
          (br_if 0 (i32.ge_s (local.tee 0 (i32.sub (local.get 0) (i32.const 1))) (i32.const 0))))
        (local.get 1))"""
    module = tuned(text, trained(text, [3]))
    assert code.CALL not in opcodes(module)
    before, after = ((call(5), read(0, 32)) for call, read in map(start, (parse(text), module)))
    assert after == before


def test_vector_code_is_split_and_inlined_whole():
    # The immediates are 0x0b and 0x10, which would read as `end` and `call`.
    text = f"""{MEMORY}
      (func $lane (param i32) (result i32) (local v128)
        (i8x16.extract_lane_u 11 (local.tee 1 (i32x4.add (local.get 1) (i8x16.splat (local.get 0))))))
      (func $f (export "f") (param i32) (result i32)
        (v128.store offset=16 (i32.const 0) (i8x16.shuffle {"11 16 " * 8} (v128.const i8x16 {"11 " * 16}) (v128.const i8x16 {"16 " * 16})))
        (v128.store8_lane offset=11 11 (i32.const 0) (v128.load offset=16 (i32.const 0)))
        (i32.add (i32.load8_u (i32.const 11)) (i32.add (call $lane (local.get 0)) (call $lane (local.get 0)))))"""
    module = tuned(text, {})
    assert code.CALL not in [step.opcode for step in decode(module.function_named("f")).steps]
    assert start(module)[0](3) == 22
