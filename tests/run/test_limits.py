import copy
import dataclasses
import itertools
import json
import pickle
from dataclasses import replace
from pathlib import Path

import pytest
from support import FOREVER

from wasm_sandbox import Limits, Sandbox, UsageError
from wasm_sandbox.limits import inherit

MIB = 1 << 20
CASES = json.loads((Path(__file__).parent.parent / "programs.json").read_text(encoding="utf-8"))
MEMORY_CASES = {"single_huge_allocation", "steady_memory_growth"}
SWALLOWER = "while True:\n    try:\n        while True: {}\n    except BaseException:\n        print('swallowed')"


@pytest.mark.parametrize("case", [case for case in CASES if case.get("ends") == "limit"], ids=lambda case: case["id"])
def test_limit_cases_end_and_the_next_run_works(sandbox, case):
    on_memory = case["id"] in MEMORY_CASES
    result = sandbox.run(case["code"], limits=Limits(timeout=30 if on_memory else 0.3, memory_bytes=64 * MIB))
    assert result.status == ("out_of_memory" if on_memory else "timeout")
    assert ("64 MiB" if on_memory else "0.3 s") in result.error
    assert result.usage.peak_memory_bytes <= 64 * MIB
    assert len(result.stdout) <= MIB
    assert sandbox.run("1").value == 1


@pytest.mark.parametrize("body", ["pass", "time.sleep(9)", "time.time()", "open('a', 'w').write('b')"])
def test_no_except_swallows_a_timeout(sandbox, body):
    result = sandbox.run("import time\n" + SWALLOWER.format(body), timeout_ms=100)
    assert (result.status, result.stdout) == ("timeout", "")


@pytest.mark.parametrize("body", ["pass", "time.time()", "time.sleep(9)"])
def test_no_except_swallows_running_out_of_fuel(sandbox, body):
    result = sandbox.run("import time\n" + SWALLOWER.format(body), limits=Limits(timeout=None, fuel=50_000_000))
    assert (result.status, result.stdout) == ("out_of_fuel", "")
    assert "50,000,000" in result.error


def test_host_calls_are_charged(sandbox):
    once, many = (sandbox.run(f"import time\nfor _ in range({n}): time.time()").usage.fuel for n in (1, 1001))
    assert many - once > 1000 * 20_000


def test_a_caught_memory_error_is_no_failure(value):
    assert value("try: bytearray(2**30)\nexcept MemoryError: pass\n'fine'") == "fine"


def test_small_objects_can_fill_memory_too(sandbox):
    result = sandbox.run("a = None\nwhile True: a = [a, str(id(a))]", limits=Limits(memory_bytes=32 * MIB))
    assert result.status == "out_of_memory"


@pytest.mark.parametrize("megabytes", [6, 9, 15])
def test_no_room_for_an_answer_is_out_of_memory(sandbox, megabytes):
    def big():
        return "x" * megabytes * MIB

    limit = sandbox.run("").usage.peak_memory_bytes + 8 * MIB
    assert sandbox.run("len(big())", tools=[big], limits=Limits(memory_bytes=limit)).status == "out_of_memory"


def test_a_larger_memory_limit_is_usable(value):
    assert value("len(bytearray(300 << 20))", limits=Limits(memory_bytes=400 * MIB)) == 300 * MIB


def test_unset_fields_inherit():
    with Sandbox(limits=Limits(timeout=0.05, output_bytes=4)) as sandbox:
        assert sandbox.run(FOREVER, limits=Limits(output_bytes=9)).status == "timeout"
        result = sandbox.run("import time; time.sleep(0.1); print(123456)", limits=Limits(timeout=30.0))
        assert (result.status, result.truncated) == ("ok", True)
        copied = pickle.loads(pickle.dumps(dataclasses.replace(Limits(), fuel=10**10)))
        assert sandbox.run(FOREVER, limits=copied).status == "timeout"


@pytest.mark.parametrize(("timeout", "timeout_ms"), [(0.05, 9000), (9, 50), (None, 50)])
def test_the_shorter_timeout_wins(sandbox, timeout, timeout_ms):
    assert "0.05 s" in sandbox.run(FOREVER, limits=Limits(timeout=timeout), timeout_ms=timeout_ms).error


@pytest.mark.parametrize(
    "bad",
    [{"timeout": 0}, {"timeout": float("nan")}, {"timeout": "1"}, {"fuel": -1}, {"fuel": 2**64}, {"open_files": True}],
)
def test_a_bad_limit_raises(bad):
    with pytest.raises(UsageError, match=next(iter(bad))):
        Limits(**bad)


@pytest.mark.parametrize("wrap", ["[node]", "(node,)", "{1: node}", "lambda node=node: 0"])
def test_deeply_nested_data_is_freed(value, wrap):
    assert value(f"node = None\nfor _ in range(500_000): node = {wrap}\nnode = None\n'freed'") == "freed"


@pytest.mark.parametrize("use", ["repr(a)", "a == b", "json.dumps(a)"])
def test_deeply_nested_data_gives_a_recursion_error(sandbox, use):
    code = f"import json\na = b = None\nfor _ in range(400_000): a, b = [a], [b]\n{use}"
    assert "RecursionError" in sandbox.run(code).error


def test_overflowing_the_engines_stack_harms_only_the_run(sandbox):
    result = sandbox.run("a = ()\nfor _ in range(2_000_000): a = (a,)\nhash(a)")
    assert result.status == "crashed"
    assert "stack" in result.error


def test_the_hosts_work_on_files_costs_fuel(sandbox):
    code = "f = open('a', 'wb')\nfor _ in range(10): f.truncate(10**7); f.truncate(0)"
    assert sandbox.run(code, limits=Limits(fuel=50_000_000)).status == "out_of_fuel"


def test_limits_that_are_equal_behave_alike():
    outer = Limits(timeout=5, open_files=9)
    made = [
        Limits(),
        Limits(timeout=30),
        Limits(timeout=30.0),
        Limits(timeout=Limits().timeout),
        Limits(open_files=256),
    ]
    made += [
        replace(Limits(), timeout=30),
        replace(Limits()),
        pickle.loads(pickle.dumps(Limits())),
        copy.deepcopy(Limits()),
    ]
    for first, second in itertools.product(made, made):
        same_effect = vars(inherit(first, outer)) == vars(inherit(second, outer))
        assert (first == second) == (len({first, second}) == 1) == same_effect


def test_a_warm_session_checks_memory_bytes(sandbox):
    session = sandbox.session()
    session.run("n = 1")
    for size in (1, 5 << 20):
        with pytest.raises(UsageError, match="memory_bytes"):
            session.run("n", limits=Limits(memory_bytes=size))
    assert session.run("n").value == 1


def test_another_fields_default_is_a_chosen_number():
    assert inherit(Limits(payload_bytes=Limits().file_bytes), Limits()).payload_bytes == 64 << 20
