"""Gives one job to one instance, and says how it ended."""

from __future__ import annotations

from .._util.deadline import Deadline
from ..abi.host import Host
from ..engine.faults import GuestFault
from ..engine.instance import Instance
from ..engine.program import Entry
from ..limits import MIB, Limits
from ..system.host_io import HostIO
from ..system.system import System
from .channel import Channel
from .job import Job
from .outcome import Outcome, interrupted, with_quota_note


class Turn:
    def __init__(self, instance: Instance, job: Job, system: System, outside: HostIO, limits: Limits) -> None:
        self._limits = limits
        self._channel = Channel(job, outside, limits)
        self._host = Host(instance, system, self._channel)

    def take(self, control: Deadline, entry: Entry | None = None) -> Outcome:
        limits = self._limits
        try:
            self._host.instance.run(entry, self._host, control, fuel=limits.fuel, memory_bytes=limits.memory_bytes)
            if self._channel.ending is None:
                raise GuestFault("it ended without a result")
        except Exception as cause:
            return self.cut_short(cause)
        return self._closed(self._channel.ending)

    def cut_short(self, cause: Exception) -> Outcome:
        instance, limits = self._host.instance, self._limits
        instance.unwatch()
        memory_is_full = instance.memory.size + self._channel.largest_reply_bytes + MIB > limits.memory_bytes
        return self._closed(interrupted(cause, limits, memory_is_full=memory_is_full))

    def _closed(self, ending: Outcome) -> Outcome:
        system = self._host.system
        self._channel.drain(self._host)
        return with_quota_note(ending, system.state.quota) if system.has_state else ending
