"""Gives one job to one instance, and says how it ended."""

from __future__ import annotations

from ..abi.host import Host
from ..control import Control
from ..endings import Ending, interrupted, with_quota_note
from ..engine.faults import GuestFault
from ..engine.instance import Instance
from ..job import Job
from ..limits import MIB, Limits
from ..system.outside import Outside
from ..system.system import System
from .channel import Channel


def take_turn(
    instance: Instance, job: Job, system: System, outside: Outside, control: Control, limits: Limits
) -> Ending:
    channel = Channel(job, outside, limits)
    host = Host(instance, system, channel)
    try:
        instance.run("run", host, control, fuel=limits.fuel, memory_bytes=limits.memory_bytes)
        if channel.ending is None:
            raise GuestFault("it ended without a result")
        ending = channel.ending
    except Exception as cause:
        memory_is_full = instance.memory.size + channel.largest_reply_bytes + MIB > limits.memory_bytes
        ending = interrupted(cause, limits, memory_is_full=memory_is_full)
    channel.drain(host)
    return with_quota_note(ending, system.state.quota) if system.has_state else ending
