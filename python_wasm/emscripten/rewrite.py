"""Makes a side module into a library that componentize-py links.

The result exports nothing under a name that another library could want, and none of its code runs before it is
imported. That matters because componentize-py starts the guest outside our sandbox.
"""

from __future__ import annotations

from ..build.wasm import assemble, code
from ..build.wasm.binary import Reader, Unsupported, blob, name, pick, section, unsigned, vector
from ..build.wasm.module import FUNCREF, HEADER, I32, Kind, Section, Signature, load_constant, parse_module
from . import symbols
from .exceptions import without_exceptions
from .side_module import DYLINK, DYLINK_ROOM, Import, Room, SideModule, read_side_module
from .support import Support

_ENV, _DATA_ADDRESS, _FUNCTION_ADDRESS = "env", "GOT.mem", "GOT.func"
_CONSTANT, _VARIABLE = bytes([I32, False]), bytes([I32, True])
# What the linker itself gives each library, with its type.
_FROM_THE_LINKER = {
    ("memory", Kind.MEMORY): bytes([0, 0]),
    ("__indirect_function_table", Kind.TABLE): bytes([FUNCREF, 0, 0]),
    ("__memory_base", Kind.GLOBAL): _CONSTANT,
    ("__table_base", Kind.GLOBAL): _CONSTANT,
    ("__stack_pointer", Kind.GLOBAL): _VARIABLE,
}
# A loader calls these in this order, after the module's start function.
_SET_UP = ("__wasm_apply_data_relocs", "__wasm_call_ctors")
_ENTRY_PREFIXES, _ENTRY_SIGNATURE = ("PyInit_", "PyInitU_"), Signature(b"", bytes([I32]))


def rewrite(data: bytes, path: str, support: Support) -> bytes:
    """`path` makes the module's private names unique. `support` is told what the module needs of it."""
    module = read_side_module(data)
    resolver = _Resolver(module, path, support)
    imports = [resolver.encode(item) for item in module.imports]
    module.bodies = [without_exceptions(body) for body in module.bodies]
    exports = resolver.private_exports | _add_entries(module)
    contents = module.sections | {
        Section.IMPORT: vector(imports),
        Section.FUNCTION: vector(map(unsigned, module.function_types)),
        Section.EXPORT: vector(name(key) + bytes([kind]) + unsigned(index) for key, (kind, index) in exports.items()),
        Section.CODE: vector(map(blob, module.bodies)),
    }
    contents.pop(Section.START, None)
    linking = name(DYLINK) + section(DYLINK_ROOM, b"".join(map(unsigned, module.room)))
    library = HEADER + section(Section.CUSTOM, linking) + b"".join(section(*item) for item in sorted(contents.items()))
    _check_segments(library, module.room)
    return library


class _Resolver:
    """Decides what each import is linked to: the guest, the support library, or the module itself."""

    def __init__(self, module: SideModule, path: str, support: Support) -> None:
        self._module, self._path, self._support = module, path, support
        self._signatures = {
            item.name: pick(module.types, item.type_index, "type")
            for item in module.imports
            if item.kind is Kind.FUNCTION
        }
        self.private_exports: dict[str, tuple[Kind, int]] = {}

    def encode(self, item: Import) -> bytes:
        if item.module == _ENV and item.kind is Kind.FUNCTION:
            target, description = self._function(item.name), unsigned(item.type_index)
        elif item.module == _ENV and (item.name, item.kind) in _FROM_THE_LINKER:
            target, description = item.name, _FROM_THE_LINKER[item.name, item.kind]
        elif item.module == _FUNCTION_ADDRESS and item.kind is Kind.GLOBAL:
            target, description = self._function(item.name), _VARIABLE
        elif item.module == _DATA_ADDRESS and item.kind is Kind.GLOBAL:
            target, description = self._data(item.name), _VARIABLE
        else:
            raise Unsupported(f"it imports {item.name!r} from {item.module!r}, which the guest does not have")
        return name(item.module) + name(target) + bytes([item.kind]) + description

    def _function(self, symbol: str) -> str:
        # The C library comes first, as it does in Pyodide: what its `strdup` gives must go back to its `free`.
        if symbol in symbols.SAME_IN_LIBC:
            return symbol
        if private := self._own(symbol, Kind.FUNCTION):
            return private
        if symbols.is_same_in_python(symbol):
            return symbol
        return self._support.provide(symbol, self._signatures.get(symbol))

    def _data(self, symbol: str) -> str:
        if private := self._own(symbol, Kind.GLOBAL):
            return private
        if symbol in symbols.SAME_DATA or symbols.is_same_in_python(symbol):
            return symbol
        symbols.refuse_cpp(symbol)
        raise Unsupported(f"it reads {symbol!r}, which the guest does not have in the same form as Pyodide")

    def _own(self, symbol: str, kind: Kind) -> str | None:
        """A shared library imports even what it defines, so that another could replace it."""
        export = self._module.exports.get(symbol)
        if export is None or export[0] is not kind:
            return None
        private = f"private:{self._path}:{symbol}"
        self.private_exports[private] = export
        return private


def _add_entries(module: SideModule) -> dict[str, tuple[Kind, int]]:
    """Wraps each `PyInit` function in one that first sets the module up, once. Returns their exports."""
    functions = {key: index for key, (kind, index) in module.exports.items() if kind is Kind.FUNCTION}
    entries = {key: index for key, index in functions.items() if key.startswith(_ENTRY_PREFIXES)}
    if not entries or _ENTRY_SIGNATURE not in module.types:
        raise Unsupported("it has no PyInit function: it is a library for ctypes, which the guest lacks")
    # The start function is not optional: it gives addresses to the module's own globals.
    steps = [module.start, *(functions.get(key) for key in _SET_UP)]
    calls = " ".join(f"call:{index}" for index in steps if index is not None)
    is_set_up = _add_flag(module)
    once = bytes([code.GLOBAL_GET]) + unsigned(is_set_up)
    once += assemble.instructions(f"eqz if 1 set_global:{is_set_up} {calls} end")
    exports, first = {}, module.count_imports(Kind.FUNCTION)
    entry_type = module.types.index(_ENTRY_SIGNATURE)
    for key, index in entries.items():
        exports[key] = (Kind.FUNCTION, first + len(module.bodies))
        module.function_types.append(entry_type)
        module.bodies.append(vector([]) + once + assemble.instructions(f"call:{index} end"))
    return exports


def _add_flag(module: SideModule) -> int:
    """Returns the index of a new global, which starts as 0."""
    reader = Reader(module.sections.get(Section.GLOBAL, b"\0"))
    count = reader.unsigned()
    flag = _VARIABLE + load_constant(0, I32) + bytes([code.END])
    module.sections[Section.GLOBAL] = unsigned(count + 1) + reader.data[reader.position :] + flag
    return module.count_imports(Kind.GLOBAL) + count


def _check_segments(library: bytes, room: Room) -> None:
    module = parse_module(library)
    names = dict(enumerate(item.name for item in module.imported(Kind.GLOBAL)))
    segments = [("__memory_base", room.memory_bytes, at, len(content)) for at, content in module.data]
    segments += [("__table_base", room.table_slots, at, len(slots)) for at, slots in module.elements]
    for base, size, at, length in segments:
        if at.base is None or names.get(at.base) != base or not 0 <= at.offset <= size - length:
            raise Unsupported("it would overwrite memory or functions that are not its own")
