"""A small module with a guest's imports, and an export that calls each of them: a guest that does as it is told."""

import zlib
from contextlib import contextmanager
from functools import cache

from harness import SECRET, beside_canaries, host_stays_sound

import python_wasm
from python_wasm import javascript
from python_wasm.build.wasm.module import I32, parse_module
from wasm_sandbox import Limits, Mount, Tool
from wasm_sandbox._util.deadline import Deadline, Stopped
from wasm_sandbox.engine.instance import Instance
from wasm_sandbox.engine.start import engine, program_from_text
from wasm_sandbox.guests import cpython, science
from wasm_sandbox.guests.channel import Channel
from wasm_sandbox.guests.job import Job
from wasm_sandbox.guests.outcome import Outcome, interrupted
from wasm_sandbox.guests.world import ReadyWorld
from wasm_sandbox.run.mounts import Mounts
from wasm_sandbox.sessions.checks import check_layout
from wasm_sandbox.system.frozen import freeze, thaw
from wasm_sandbox.system.handles import Cursor
from wasm_sandbox.system.layers import Bundle
from wasm_sandbox.system.live_io import SeededIO
from wasm_sandbox.system.system import READ_ONLY, System
from wasm_sandbox.tools.catalogue import Catalogue
from wasm_sandbox.tools.dispatcher import Dispatcher
from wasm_sandbox.tools.gate import Gate
from wasm_sandbox.tools.tool import index_tools

SIZE, HEAP = 1 << 16, 1 << 15
LIMITS = Limits(file_bytes=3000, open_files=8, output_bytes=200, payload_bytes=4000, tool_calls=5, fuel=10**9)
# The allocator gives whatever the word at address 0 says, and moves that on.
_MODULE = """(module {imports} {exports} (memory (export "memory") 1)
  (func (export "cabi_realloc") (param i32 i32 i32 i32) (result i32)
    (i32.load (i32.const 0)) (i32.store (i32.const 0) (i32.add (i32.load (i32.const 0)) (local.get 3)))))"""
entered = []
TOOLS = index_tools([Tool(lambda **_: 1, name="allowed"), Tool(lambda **_: entered.append(1), name="hidden")])


def _signatures(wasm):
    """By module and name: the types of the parameters and of the results."""
    imports = parse_module(wasm).imports
    return {
        (item.module, item.name): [["i32" if kind == I32 else "i64" for kind in kinds] for kinds in item.signature]
        for item in imports
    }


def _types(text):
    return [["i32" if letter == "i" else "i64" for letter in text], ["i32"]]


# Those of the scientific guest that the JavaScript one lacks.
_MORE = """args_get:ii args_sizes_get:ii clock_res_get:ii fd_advise:illi fd_datasync:i fd_filestat_get:ii fd_filestat_set_size:il
fd_filestat_set_times:illi fd_pread:iiili fd_pwrite:iiili fd_sync:i fd_tell:ii path_link:iiiiiii path_readlink:iiiiii
path_symlink:iiiii sched_yield: random_get:ii sock_accept:iii sock_recv:iiiiii sock_send:iiiii sock_shutdown:ii"""
SIGNATURES = {
    **_signatures(zlib.decompress(python_wasm.guest_files().module.read_bytes())),
    **_signatures(javascript.installed_module().read_bytes()),
    **{("wasi_snapshot_preview1", name): _types(kinds) for name, kinds in (item.split(":") for item in _MORE.split())},
    ("host", "call"): _types("iiii"),
}
HANDLERS = {**cpython.DRIVER.imports(), **science.DRIVER.imports()}
assert science.DRIVER.imports().keys() <= SIGNATURES.keys()


@cache
def _program():
    imports, exports = [], []
    for index, ((module, name), (parameters, results)) in enumerate(SIGNATURES.items()):
        kind = f"(param {' '.join(parameters)}) (result {' '.join(results)})"
        arguments = " ".join(f"(local.get {n})" for n in range(len(parameters)))
        imports.append(f'(import "{module}" "{name}" (func {kind}))')
        exports.append(f'(func (export "{module} {name}") {kind} (call {index} {arguments}))')
    return program_from_text(engine(), _MODULE.format(imports="".join(imports), exports="".join(exports)), HANDLERS)


class _Impatient(SeededIO):
    def sleep(self, duration_ns):
        assert duration_ns > 0


class Puppet:
    def __init__(self, instance, top, mode):
        self.deadline, self.memory = Deadline(), instance.memory
        self.deadline.start_clock(20)
        self.gate = Gate(Catalogue(TOOLS, "user", ["allowed"], None), LIMITS, None, self.deadline)
        self.dispatcher = Dispatcher(self.gate, self.deadline, None, end_the_run=lambda: None)
        self.io = _Impatient(self.deadline, LIMITS, 0)
        self.system = System(self.io, LIMITS, {"/python": Bundle({"a/b": b"library"})}, stdin=b"input")
        mounts = [Mount(top / "data", "/data", mode), Mount(top / "file", "/file", mode)]
        self.mounted = Mounts({mount.guest_path: mount for mount in mounts}, self.io, ())
        self.mounted.attach(self.system)
        # Files that are open already, so that a short input reaches reads and writes.
        for path, how in (
            ("work/a", {"write": True, "create": True}),
            ("data/b", {"write": mode != "ro"}),
            ("data", {}),
        ):
            handle = self.system.handles.add(
                self.system.files.open(self.system.state.tree.root, path, read=True, **how)
            )
            self.system.handles.add(Cursor(handle))
        self.channel = Channel(instance, None, ReadyWorld(self.system, self.dispatcher), LIMITS)
        self.channel._offer(Job(code=b"1"))
        self.memory.write(0, HEAP.to_bytes(4, "little"))

    def call(self, key, *arguments):
        """A real run ends at the first fault. Going on from there reaches more."""
        try:
            entry = lambda instance: instance.call(" ".join(key), *arguments)  # noqa: E731
            self.channel.instance.run(entry, self.channel, self.deadline, fuel=LIMITS.fuel, memory_bytes=SIZE)
        except Exception as cause:
            assert not isinstance(cause, Stopped), "it hung"
            interrupted(cause, LIMITS, memory_is_full=False)

    def check(self):
        try:
            self.channel._empty_tray()
        except Exception as cause:
            interrupted(cause, LIMITS, memory_is_full=False)
        self.channel.drain()
        self.dispatcher.close()
        system, quota = self.system, self.system.state.quota
        assert SECRET not in self.memory.read(0, SIZE)
        assert not entered, "a tool off the whitelist ran"
        assert len(self.gate.records) <= LIMITS.tool_calls + 1
        assert len(system.stdout.finish()) <= LIMITS.output_bytes
        assert 0 <= quota.used_bytes <= LIMITS.file_bytes
        # What a guest can reach can be saved and loaded, and the quota counted afresh is the same.
        frozen = freeze(system.state)
        check_layout(frozen.layout, LIMITS)
        again = thaw(frozen, LIMITS, {"/python": READ_ONLY} | self.mounted.kinds).quota
        assert (again.used_bytes, again.used_entries, again.used_descriptors) == (
            quota.used_bytes,
            quota.used_entries,
            quota.used_descriptors,
        )


@contextmanager
def puppet(mode="overlay"):
    entered.clear()
    instance = Instance(_program())
    try:
        with host_stays_sound(), beside_canaries() as top:
            made = Puppet(instance, top, mode)
            yield made
            made.check()
            made.mounted.settle(Outcome("ok"), made.deadline, LIMITS)
    finally:
        instance.close()
