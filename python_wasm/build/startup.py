"""Takes CPython's start-up out of the build, so that the module is the same in every build.

componentize-py starts CPython with the machine's own entropy, clock, inodes and folder order, and keeps the memory that
results. It has no option for any of them. So a library of ours copies the memory just before that, and the guest is
given the copy. The host starts it later, in a world that is fixed.
"""

from __future__ import annotations

import struct

from .wasm import assemble, code
from .wasm.binary import Unsupported, blob, name, section, unsigned, vector
from .wasm.component import Instance, read_instances
from .wasm.fuse import PAGE_BYTES, fuse
from .wasm.module import FUNCTION_TYPE, HEADER, I32, Constant, Function, Kind, Module, Section, Signature, load_constant

# componentize-py links any file of such a name that it finds beside the app.
COPIER_FILE = "copier.abi3.so"
_COPY, _CONSTRUCT, _INIT = "copy_memory", "construct", "exports#init"
# This is called for each library before any constructor, and those already draw entropy and read the clock.
_RELOCATE = "__wasm_apply_data_relocs"
_DYLINK_MEMORY = 1
# As componentize-py sets it. `init` clears it again.
_ENVIRONMENT = {b"PYTHONUNBUFFERED": b"1", b"PYTHONHOME": b"/python", b"PYTHONPATH": b"/python:/world:/0:/bundled"}
# componentize-py's `symbols` has nine lists: the exports, then the kinds of type that our world has none of.
_EMPTY_LISTS = 8


def copier() -> bytes:
    """A shared library that doubles the memory, fills the new half, and keeps the old size in a global."""
    linking = name("dylink.0") + section(_DYLINK_MEMORY, bytes(4))
    body = assemble.body(1, "size grow tee:0 set_global:0  get:0 16 shl 0 get:0 16 shl copy")
    contents = {
        Section.TYPE: [bytes([FUNCTION_TYPE, 0, 0])],
        Section.IMPORT: [name("env") + name("memory") + bytes([Kind.MEMORY, 0, 0])],
        Section.FUNCTION: [unsigned(0)],
        Section.GLOBAL: [bytes([I32, True]) + load_constant(0, I32) + bytes([code.END])],
        Section.EXPORT: [name(export) + bytes([Kind.FUNCTION, 0]) for export in (_RELOCATE, _COPY)],
        Section.CODE: [blob(body)],
    }
    sections = (section(kind, vector(items)) for kind, items in contents.items())
    return HEADER + section(Section.CUSTOM, linking) + b"".join(sections)


def fuse_unstarted(component: bytes, exports: tuple[str, ...]) -> Module:
    """The guest as it was before CPython started. Its export `start` does that, and must be called first."""
    instances = read_instances(component)
    pages = _empty_function(instances, _COPY).globals[0].value.offset
    # The adapter for WASI preview 1 has no other use here, and its globals point into the memory that is dropped.
    _empty_function(instances, "reset_adapter_state")
    _export_constructors(instances[-1].module)
    module = fuse(instances, entry="run", exports=exports, others=[_CONSTRUCT, _INIT])
    ((_, memory),) = module.data
    module.data = [(Constant(0), memory[pages * PAGE_BYTES : 2 * pages * PAGE_BYTES].rstrip(b"\0"))]
    module.memories = [module.memories[0]._replace(minimum=pages)]
    _add_start(module)
    return module


def _empty_function(instances: list[Instance], export: str) -> Module:
    """Returns the module that defines it."""
    found = []
    for module in (instance.module for instance in instances if export in instance.module.exports):
        if (index := module.exports[export][1] - len(module.imported(Kind.FUNCTION))) >= 0:
            module.functions[index].body = assemble.body(0, "")
            found.append(module)
    if len(found) != 1:
        raise Unsupported(f"{len(found)} modules define {export}")
    return found[0]


def _export_constructors(module: Module) -> None:
    """The last module's one function sets the libraries up. What it does after the copy must be done again."""
    imports = module.imported(Kind.FUNCTION)
    calls = [assemble.instructions(f"call:{index}") for index, item in enumerate(imports) if COPIER_FILE in item.module]
    if len(module.functions) != 1:
        raise Unsupported(f"the last module has {len(module.functions)} functions, not one")
    (function,) = module.functions
    ends = [end for _, start, end in code.instructions(function.body) if function.body[start:end] in calls]
    if len(ends) != 1:
        raise Unsupported(f"the copier is called {len(ends)} times, not once")
    function.body = vector([]) + function.body[ends[0] :]
    module.exports[_CONSTRUCT] = (Kind.FUNCTION, len(imports))


def _add_start(module: Module) -> None:
    """Calls `init` of componentize-py's wit/init.wit as that does, in the canonical ABI. `init` frees what it gets."""
    malloc, setenv = module.index_of("malloc"), module.index_of("setenv")
    _, construct = module.exports.pop(_CONSTRUCT)
    _, init = module.exports.pop(_INIT)

    def allocate(local: int, words: list[int | str]) -> str:
        stores = (f"get:{local} {word} store:{4 * index}" for index, word in enumerate(words))
        return f"{4 * len(words)} call:{malloc} set:{local} {' '.join(stores)}"

    def text(local: int, content: bytes) -> str:
        padded = content + bytes(4 - len(content) % 4)
        return allocate(local, [word for (word,) in struct.iter_unpack("<i", padded)])

    app, protocol, method = b"boot", b"WitWorld", b"run"
    steps = [
        f"call:{construct}",
        *(f"{text(0, key)} {text(1, value)} get:0 get:1 1 call:{setenv} drop" for key, value in _ENVIRONMENT.items()),
        text(0, app),
        text(1, protocol),
        text(2, method),
        # The one export: a freestanding function that returns nothing.
        allocate(3, [0, "get:1", len(protocol), "get:2", len(method), 0, 0, 0]),
        # The app, the symbols, and `stub-wasi`. An empty list's address need only be aligned.
        allocate(4, ["get:0", len(app), "get:3", 1, *[4, 0] * _EMPTY_LISTS, 0]),
        f"get:4 call:{init} load8:0 if unreachable end",
    ]
    module.exports["start"] = (Kind.FUNCTION, len(module.imports) + len(module.functions))
    module.functions.append(Function(Signature(b"", b""), assemble.body(5, " ".join(steps)), "start guest"))
