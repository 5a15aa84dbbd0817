"""Asks a session which of a few names it has.

Only its interpreter knows, so a fork of it is asked, and dropped. That needs nothing stored, and holds for any
history, executor and guest.
"""

from __future__ import annotations

import json
import threading
from contextlib import ExitStack
from functools import partial

from .._util.deadline import Deadline
from ..contract import CodeExecutionRequest
from ..errors import SandboxError
from ..run.mailbox import wait_for
from ..run.plan import Plan, Settings, make_plan
from ..run.scheduler import Scheduler
from ..sessions.home import Home, LocalHome
from ..sessions.snapshot_state import SnapshotState
from ..sessions.state import State
from .child.findings import DYNAMIC_ATTRIBUTES, DYNAMIC_MODULES, DYNAMIC_NAMES
from .process import SECONDS, CheckFailed

# It is given no tools, so the names that are left are the code's own. It ends as an error, since `ok` would save
# the writes that wait for an rw mount.
_QUESTION = """
import builtins, gc, json, sys, types

def names_in(code):
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from names_in(constant)

def kind(value):
    if type(value) is types.ModuleType:
        return "data" if value.__name__.partition(".")[0] in {*sys.stdlib_module_names, "tools"} else "code"
    return "data" if type(value) in (str, bytes, int, float, bool, type(None), list, tuple, dict, set) else "code"

kinds = {name: kind(namespace[name]) for name in names if name in namespace}
if namespace.get("tools", builtins.tools) is not builtins.tools:
    kinds["tools"] = "code"
kinds |= {name: "code" for name in missing if hasattr(builtins, name)}
if missing := set(missing) - kinds.keys():
    # A function of an earlier run may define one when it is called.
    own = [item for item in gc.get_objects() if type(item) is types.FunctionType and item.__globals__ is namespace]
    used = {name for item in own if item.__name__ != "<module>" for name in names_in(item.__code__)}
    kinds |= dict.fromkeys(missing if used & set(dynamic) else missing & used, "code")
raise SystemExit(json.dumps(kinds))
"""
_DYNAMIC = sorted(DYNAMIC_NAMES | DYNAMIC_ATTRIBUTES | DYNAMIC_MODULES)


def ask_session(
    state: State, home: Home, plan: Plan, names: list[str], missing: list[str], deadline: Deadline
) -> dict[str, str]:
    """For each of `names` that it has, "data" or "code". One in `missing` also counts if it may yet be defined."""
    given = f"'names': {names!r}, 'missing': {missing!r}, 'dynamic': {_DYNAMIC!r}"
    code = f"__import__('builtins').exec({_QUESTION!r}, {{'namespace': (lambda: 0).__globals__, {given}}})"
    cancel = threading.Event()
    request = CodeExecutionRequest(code, timeout_ms=1000 * SECONDS, cancel=cancel)
    settings = Settings({}, plan.limits, None, {}, user=state.user, values=plan.job.values)
    try:
        with ExitStack() as stack:
            deadline.on_stop(cancel.set)
            stack.callback(deadline.forget, cancel.set)
            if type(home) is LocalHome:
                # The run that waits for the answer may hold the sandbox's last place.
                home = LocalHome(home.environment, Scheduler(1), home.stored)
            fork = _fork_in_turn(state, deadline)
            stack.callback(home.cancel, fork)
            stack.callback(fork.close)
            result = wait_for(partial(home.submit, make_plan(request, settings, continues=True), fork), None)
        deadline.check()
        return dict(json.loads((result.error or "").removeprefix("SystemExit: ")))
    except (SandboxError, ValueError, TypeError) as error:
        deadline.check()
        raise CheckFailed(f"the session did not say which names it has ({type(error).__name__})") from error


def _fork_in_turn(state: State, deadline: Deadline) -> State:
    """A run that is still under way, in this process or another, may yet define the names."""
    if not isinstance(state, SnapshotState):
        return state.fork(None, None)
    state.begin(deadline)
    try:
        return state.fork(None, None)
    finally:
        state.end()
