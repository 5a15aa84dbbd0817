"""A guest in which the host handles a package's archives and runs its code. It has no tools, mounts or network."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import resources
from typing import TypeVar

from pydantic import TypeAdapter, ValidationError

from ..._util.deadline import Deadline
from ...engine.instance import Instance
from ...errors import SetupError
from ...limits import MIB, Limits
from ...system.layers import Bundle
from ...system.live_io import SeededIO
from ...system.system import System
from ..channel import Channel
from ..guest import Guest
from ..job import Job
from ..tool_calls import NoTools
from ..world import ReadyWorld

T = TypeVar("T")
# Fuel is what ends a script that never would, so that the outcome does not depend on how busy the machine is.
BUDGET = Limits(timeout=300, fuel=2 * 10**11, memory_bytes=1024 * MIB, file_bytes=512 * MIB)


class ScriptFailed(Exception):
    pass


class Workbench:
    def __init__(self, guest: Guest, instance: Instance, folders: Mapping[str, Mapping[str, bytes]]) -> None:
        scripts = resources.files("python_wasm.native.in_guest").iterdir()
        files = {f"_scripts/{item.name}": item.read_bytes() for item in scripts if item.name.endswith(".py")}
        layers = guest.layers | {path: Bundle(content) for path, content in {**folders, "/scripts": files}.items()}
        self._instance, self._addresses = instance, guest.image.addresses
        self._deadline = Deadline()
        self._system = System(SeededIO(self._deadline, BUDGET, 0), BUDGET, layers)

    def run(self, script: str, answer: type[T], **arguments: object) -> T:
        """Calls `main` of a script in python_wasm/native/in_guest."""
        code = f"import sys\nsys.path.append('/scripts')\nfrom _scripts.{script} import main\nmain(**arguments)"
        job = Job(code=code.encode(), inputs=json.dumps({"arguments": arguments}).encode())
        self._deadline.start_clock(BUDGET.timeout)
        world = ReadyWorld(self._system, NoTools())
        outcome = Channel(self._instance, self._addresses, world, BUDGET).run(job, self._deadline)
        if outcome.status == "timeout":
            raise SetupError(f"Preparing a package took more than {BUDGET.timeout:.0f} s, in the step {script}")
        if outcome.status != "ok":
            raise ScriptFailed((outcome.error or outcome.status).strip().rpartition("\n")[2][:400])
        try:
            return TypeAdapter(answer).validate_python(outcome.value)
        except ValidationError:
            raise ScriptFailed("it gave an answer of the wrong form") from None

    def unpack(self, *, has_top_folder: bool, wanted: str = "") -> None:
        """Takes /given/archive apart, into /work."""
        self.run("unpack", type(None), has_top_folder=has_top_folder, wanted=wanted)

    def files(self) -> dict[str, bytes]:
        """Those in /work."""
        return self._system.file_changes()[0]


@contextmanager
def workbench(guest: Guest, folders: Mapping[str, Mapping[str, bytes]]) -> Iterator[Workbench]:
    """Each folder shows read-only, under its path."""
    instance = Instance(guest.program, guest.image)
    try:
        yield Workbench(guest, instance, folders)
    finally:
        instance.close()
