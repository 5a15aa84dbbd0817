"""`signal.alarm` and `signal.setitimer`. WASI sends no signals, so the guest watches the clock for an alarm."""

from __future__ import annotations

import errno
import operator
import signal
import sys
import time
from types import CodeType, FrameType
from typing import Any

from ..code.failures import NOT_THE_CODES_OWN
from ..concurrency import scheduler
from ..concurrency.locks import seconds_in

ITIMER_REAL = 0
_monitoring: Any = vars(sys)["monitoring"]
# One of the two ids that are not meant for a debugger, coverage, a profiler or an optimizer.
_TOOL = 4
_JUMP, _CALL, _INSTRUCTION = _monitoring.events.JUMP, _monitoring.events.PY_START, _monitoring.events.INSTRUCTION
# Reading the clock is a call to the host, so it is read about this often, and at least once in so many steps.
_SECONDS_BETWEEN_LOOKS, _MAX_STEPS_BETWEEN_LOOKS = 0.001, 256


class ItimerError(OSError):
    __module__ = "signal"


class _Alarm:
    """A wait learns of it from the scheduler. Running code is stopped at a jump or a call, as it is natively."""

    daemon = True

    def __init__(self) -> None:
        self._interval = 0.0
        self._last_look = 0.0
        self._stride = self._steps_left = 1

    def state(self) -> tuple[float, float]:
        entry = scheduler.delayed.get(self)
        return (max(1e-6, entry.due - time.monotonic()), self._interval) if entry else (0.0, 0.0)

    def set(self, seconds: float, interval: float) -> None:
        self._interval = float(interval)
        self._stride = self._steps_left = 1
        scheduler.delayed.pop(self, None)
        if seconds:
            due = time.monotonic() + seconds
            scheduler.delayed[self] = scheduler.Delayed(lambda: self._ring(due), due)
        self._watch(bool(seconds))

    def _watch(self, is_on: bool) -> None:
        if _monitoring.get_tool(_TOOL) is None:
            _monitoring.use_tool_id(_TOOL, "signal.alarm")
            for event, callback in ((_JUMP, self._step), (_CALL, self._step), (_INSTRUCTION, self._ring_if_due)):
                _monitoring.register_callback(_TOOL, event, callback)
        _monitoring.set_events(_TOOL, _JUMP | _CALL if is_on else 0)

    def _step(self, code: CodeType, *_: object) -> object:
        self._steps_left -= 1
        if self._steps_left > 0:
            return None
        if code.co_filename.startswith("/runner/"):
            return _monitoring.DISABLE
        now = time.monotonic()
        is_early = now - self._last_look < _SECONDS_BETWEEN_LOOKS
        self._stride = self._steps_left = min(2 * self._stride, _MAX_STEPS_BETWEEN_LOOKS) if is_early else 1
        self._last_look = now
        if (entry := scheduler.delayed.get(self)) and now >= entry.due and _is_the_codes_work(sys._getframe(1)):
            # An exception that is raised at a jump would skip the frame's handlers, so ring one instruction later.
            _monitoring.set_local_events(_TOOL, code, _INSTRUCTION)
        return None

    def _ring_if_due(self, code: CodeType, offset: int) -> None:
        _monitoring.set_local_events(_TOOL, code, 0)
        if (entry := scheduler.delayed.get(self)) and time.monotonic() >= entry.due:
            self._ring(entry.due)

    def _ring(self, due: float) -> None:
        scheduler.pause_until(due)
        self.set(self._interval, self._interval)
        scheduler.in_main_thread_soon(_handle)


def _is_the_codes_work(frame: FrameType | None) -> bool:
    """False while the runner itself uses the library, as it does to switch threads or to write the result."""
    while frame is not None and frame.f_code.co_filename.startswith(NOT_THE_CODES_OWN):
        if frame.f_code.co_filename.startswith("/runner/"):
            return False
        frame = frame.f_back
    return frame is not None


def _handle() -> None:
    handler = signal.getsignal(signal.SIGALRM)
    if callable(handler):
        frame = sys._getframe()
        while frame.f_back and frame.f_code.co_filename.startswith("/runner/"):
            frame = frame.f_back
        handler(int(signal.SIGALRM), frame)
    elif handler != signal.SIG_IGN:
        raise SystemExit("the alarm rang, and SIGALRM has no handler")


_alarm = _Alarm()


def getitimer(which: int, /) -> tuple[float, float]:
    if which != ITIMER_REAL:
        raise ItimerError(errno.EINVAL, "The sandbox has only ITIMER_REAL")
    return _alarm.state()


def setitimer(which: int, seconds: float, interval: float = 0.0, /) -> tuple[float, float]:
    previous = getitimer(which)
    if seconds_in(seconds) < 0 or seconds_in(interval) < 0:
        raise ItimerError(errno.EINVAL, "Invalid argument")
    _alarm.set(seconds, interval)
    return previous


def alarm(seconds: int, /) -> int:
    left, _ = setitimer(ITIMER_REAL, operator.index(seconds))
    return max(1, round(left)) if left else 0


def install() -> None:
    vars(signal).update(
        alarm=alarm, setitimer=setitimer, getitimer=getitimer, ITIMER_REAL=ITIMER_REAL, ItimerError=ItimerError
    )
