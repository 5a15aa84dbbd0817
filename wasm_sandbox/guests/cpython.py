"""The default guest: CPython from componentize-py, with an image of it already started."""

from __future__ import annotations

import json

import python_wasm
from python_wasm.locate import hash_files

from .. import forking
from ..abi import preview2
from ..abi.host import POINTER_AND_SIZE, Host
from ..control import Control
from ..engine import cache
from ..engine.image import Image
from ..engine.instance import Instance
from ..engine.native import NativeError
from ..engine.program import Program
from ..engine.spares import Spares
from ..engine.start import load_program
from ..errors import SetupError, UsageError
from ..job import Job
from ..limits import DEFAULTS, MIB, Limits, size_text
from ..live import LiveOutside
from ..system.layers import Archive, Bundle, Layer
from ..system.system import System, new_state
from ..tools.catalogue import Catalogue
from ..tools.gate import Gate
from .turn import take_turn

_PREPARING = Limits(timeout=None, memory_bytes=512 << 20)
# Handles that an image holds on to must not be mistaken for a run's own.
_PREPARING_HANDLES = 1 << 30
_SAMPLE_HELPER = {"name": "f", "helper": "f", "doc": "", "parameters": [], "first_takes_dict": False}
# CPython rewrites bytecode as it warms up. Doing that now spares each run the time, and the pages that it would dirty.
_WARM_UP = [
    Job(code=b"def g(x):\n    return x\nprint(g(n), 'a')\n[n, 'a', {'b': 1.5}]", inputs=b'{"n": 1}'),
    Job(code=b"try: f()\nexcept ToolError: pass", helpers=json.dumps([_SAMPLE_HELPER]).encode(), has_tools=True),
] * 40


def _channel_call(host: Host, address: int, size: int, out: int) -> None:
    reply = host.channel.exchange(host, address, size)
    # The guest frees even an empty reply, so that one must be a null pointer.
    host.memory.pack(POINTER_AND_SIZE, out, *(host.give(reply) if reply else (0, 0)))


IMPORTS = preview2.IMPORTS | {("$root", "call"): _channel_call}


class Guest:
    def __init__(self, program: Program, image: Image, layers: dict[str, Layer]) -> None:
        self.program = program
        self.image = image
        self.layers = layers
        self.spares = Spares(program, image)

    def instantiate(self, limits: Limits) -> Instance:
        least, most = -(-len(self.image.memory) // MIB) * MIB, self.program.engine.max_memory_bytes
        if not least <= limits.memory_bytes <= most:
            span = f"from {size_text(least)}, the interpreter's own size, to {size_text(most)}"
            raise UsageError(f"memory_bytes must be {span}, not {size_text(limits.memory_bytes)}")
        try:
            return self.spares.take()
        except (NativeError, OSError) as error:
            raise SetupError(f"The host has no room for another instance: {error}") from error


def load() -> Guest:
    """Call it on a guest thread. The first call in a process may have to compile."""
    global _loaded
    if _loaded is None:
        with _lock:
            _loaded = _loaded or _load()
    return _loaded


def _load() -> Guest:
    try:
        files = python_wasm.guest_files()
    except python_wasm.BuildError as error:
        raise SetupError(str(error)) from error
    program = load_program(files.module, files.module_hash, IMPORTS)
    runner = Bundle({f"_sandbox/{name}": content for name, content in files.runner.items()})
    layers: dict[str, Layer] = {"/python": Archive(files.library), "/runner": runner}
    jobs = [Job("set_up"), *_WARM_UP, Job("seal")]
    key = f"{files.module_hash} {files.library_hash} {hash_files(files.runner)} {jobs}"
    return Guest(program, Image(cache.fetch("image", key, lambda: _make_image(program, layers, jobs))), layers)


def _make_image(program: Program, layers: dict[str, Layer], jobs: list[Job]) -> bytes:
    """Entropy and clocks are fixed, so one build gives the same image on every machine."""
    instance, control = Instance(program), Control()
    outside = LiveOutside(Gate(Catalogue({}, None, None, None), DEFAULTS, None), control, _PREPARING, seed=0, loop=None)
    state = new_state(_PREPARING, layers, 0)
    state.monotonic_ns, state.handles.last = 0, _PREPARING_HANDLES
    system = System(outside, _PREPARING, layers, state=state)
    try:
        for job in jobs:
            ending = take_turn(instance, job, system, outside, control, _PREPARING)
            if ending.status != "ok":
                raise SetupError(f"The guest failed to start: {ending.error}\n{system.stderr.finish()}")
        return instance.snapshot()
    finally:
        instance.close()


_loaded: Guest | None = None
_lock = forking.Lock()
