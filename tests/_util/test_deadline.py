"""Deadlines, against a clock that moves only when the test says."""

import threading

import pytest
from support import eventually

from wasm_sandbox._util.deadline import Deadline, Stopped
from wasm_sandbox._util.watchdog import Watchdog


class Clock:
    now = 100.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def deadline(clock):
    deadline = Deadline(now=clock)
    deadline.start_clock(10)
    return deadline


def reason_after(seconds, deadline, clock):
    clock.now += seconds
    deadline.poll()
    return deadline.reason


def test_it_stops_when_it_is_due_and_not_before(deadline, clock):
    assert reason_after(9.75, deadline, clock) is None
    assert reason_after(0.25, deadline, clock) == "timeout"
    with pytest.raises(Stopped):
        deadline.check()


def test_time_in_the_queue_does_not_count(clock):
    deadline = Deadline(now=clock)
    assert reason_after(1e6, deadline, clock) is None
    deadline.start_clock(1)
    assert [reason_after(0.5, deadline, clock) for _ in range(2)] == [None, "timeout"]


def test_a_wait_for_a_core_does_not_count(deadline, clock):
    clock.now += 4
    with deadline.suspended():
        assert reason_after(500, deadline, clock) is None
        assert deadline.suspended_seconds == 500
    assert [reason_after(3, deadline, clock) for _ in range(2)] == [None, "timeout"]
    assert deadline.suspended_seconds == 500


@pytest.mark.parametrize(("is_waiting", "is_asking"), [(False, False), (True, False), (False, True), (True, True)])
def test_the_clock_stands_still_only_while_the_run_waits_for_an_approval(deadline, clock, is_waiting, is_asking):
    deadline.set_asking("a", is_asking)
    deadline.set_waiting(is_waiting)
    assert reason_after(60, deadline, clock) == (None if is_waiting and is_asking else "timeout")


def test_the_clock_goes_on_after_the_last_answer(deadline, clock):
    deadline.set_waiting(True)
    clock.now += 6
    for question in "ab":
        deadline.set_asking(question, True)
    deadline.set_asking("a", False)
    assert reason_after(60, deadline, clock) is None
    deadline.set_asking("b", False)
    assert [reason_after(2, deadline, clock) for _ in range(2)] == [None, "timeout"]


def test_it_can_be_extended_even_while_it_stands_still(deadline, clock):
    deadline.extend(1)
    with deadline.suspended():
        deadline.extend(1)
    assert [reason_after(seconds, deadline, clock) for seconds in (11.5, 0.5)] == [None, "timeout"]


def test_the_first_reason_stays_and_each_listener_hears_once(deadline, clock):
    heard = []
    deadline.on_stop(lambda: heard.append("early"))
    deadline.stop("cancelled")
    deadline.on_stop(lambda: heard.append("late"))
    assert (reason_after(60, deadline, clock), heard) == ("cancelled", ["early", "late"])


def test_a_broken_cancel_event_does_not_lift_the_time_limit(clock):
    class Broken(threading.Event):
        def is_set(self):
            raise OSError

    deadline = Deadline(Broken(), clock)
    deadline.start_clock(1)
    clock.now += 1
    with pytest.raises(OSError):
        deadline.poll()
    assert reason_after(0, deadline, clock) == "timeout"


def test_a_check_that_raises_ends_no_other_deadline(deadline, clock, caplog):
    watchdog = Watchdog()
    checks = [lambda: 1 / 0, deadline.poll, lambda: {}["a"]]
    for check in checks:
        watchdog.watch(check)
    eventually(lambda: caplog.records)
    clock.now += 10
    eventually(lambda: deadline.reason == "timeout")
    for check in checks:
        watchdog.forget(check)
    assert len(caplog.records) == 1
