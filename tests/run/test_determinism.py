import time

CODE = """
import datetime, os, random, secrets, tempfile, time, uuid
time.sleep(0.01)
print(random.random(), os.urandom(4), uuid.uuid4(), secrets.token_hex(4), tempfile.mkdtemp(), {'a', 'b', 'c'})
print(time.time(), time.monotonic(), time.process_time(), datetime.datetime.now(), id(object()), os.stat('.'))
"""


def test_a_seed_gives_equal_output_and_equal_fuel(sandbox):
    first, *others = (sandbox.run(CODE, seed=7) for _ in range(8))
    assert first.is_success
    assert {(other.stdout, other.usage.fuel) for other in others} == {(first.stdout, first.usage.fuel)}
    assert sandbox.run(CODE, seed=8).stdout.split()[0] != first.stdout.split()[0]


def test_without_a_seed_each_run_has_its_own_random_numbers(value):
    draws = [value("import os, random\n[random.random(), os.urandom(8).hex()]") for _ in range(5)]
    assert all(len(set(column)) == 5 for column in zip(*draws, strict=True))


def test_the_clock_is_real_and_always_moves_on(value):
    before = time.time()
    code = "import time\nt = [time.perf_counter_ns() for _ in range(999)]\ntime.sleep(0.02)\n"
    now, rising, slept = value(code + "[time.time(), t == sorted(set(t)), time.perf_counter_ns() - t[-1]]")
    assert before <= now <= time.time() + 0.01
    assert rising
    assert slept >= 20_000_000


def test_a_seeded_clock_lets_a_busy_wait_end(value):
    assert value("import time\nend = time.time() + 0.05\nwhile time.time() < end: pass\n1", seed=1) == 1
