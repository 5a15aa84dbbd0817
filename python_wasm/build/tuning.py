"""Changes that only make the guest faster. This CPython was built without link-time optimisation or pymalloc."""

from __future__ import annotations

from pathlib import Path

from .patches import stack_pointer
from .wasm import assemble, code
from .wasm.binary import Reader, Unsupported
from .wasm.inline import inline
from .wasm.module import Constant, Function, Module

# From benchmarks/hot_functions.py. A name that is missing or stale costs only speed.
HOT = frozenset((Path(__file__).parent / "hot.txt").read_text().split())
_TINY_BYTES, _SMALL_BYTES = 24, 700
# dlmalloc's chunks are multiples of 16 bytes, with their size in the 4 before the address.
_LARGEST_CHUNK, _KEPT_OF_EACH_SIZE = 512, 256


def tune(module: Module) -> None:
    _keep_free_lists(module)
    for family in ("PyObject", "PyMem"):
        for operation in ("Malloc", "Free"):
            _expect_callee(module, f"{family}_{operation}", f"_PyMem_Raw{operation}")
    inline(module, _pays)


def _pays(caller: Function, callee: Function) -> bool:
    size = len(callee.body)
    is_hot = caller.name in HOT and callee.name in HOT
    return len(callee.signature.results) <= 1 and size <= (_SMALL_BYTES if is_hot else _TINY_BYTES)


def _keep_free_lists(module: Module) -> None:
    """Puts a list for each small size before dlmalloc. A chunk on one holds the next, and the list's length."""
    pointer = stack_pointer(module)
    # The lists' heads take the top of the C stack.
    heads = module.globals[pointer].value.offset - _LARGEST_CHUNK // 2
    module.globals[pointer] = module.globals[pointer]._replace(value=Constant(heads))
    ((start, data),) = module.data
    module.data = [(start, data[:heads] + bytes(_LARGEST_CHUNK // 2) + data[heads + _LARGEST_CHUNK // 2 :])]
    for name in ("malloc", "free"):
        if not module.function_named(name).body.endswith(
            assemble.instructions(f"get:0 call:{module.index_of('dl' + name)} end")
        ):
            raise Unsupported(f"{name} does more than call dlmalloc")
    module.function_named("malloc").body = assemble.body(
        2,
        f"""get:0 {_LARGEST_CHUNK - 3} lt_u if
              get:0 19 add 2 shr_u -4 and tee:1 load:{heads} tee:2 if
                get:1 get:2 load:0 store:{heads}
                get:2 return
              end
            end
            get:0 call:{module.index_of("dlmalloc")}""",
    )
    module.function_named("free").body = assemble.body(
        3,
        f"""get:0 eqz if return end
            get:0 4 sub load:0 tee:1 {_LARGEST_CHUNK + 16} lt_u if
              get:1 2 shr_u -4 and tee:1 load:{heads} tee:2 if get:2 load:4 set:3 end
              get:3 {_KEPT_OF_EACH_SIZE} lt_u if
                get:0 get:2 store:0
                get:0 get:3 1 add store:4
                get:1 get:0 store:{heads}
                return
              end
            end
            get:0 call:{module.index_of("dlfree")}""",
    )


def _expect_callee(module: Module, caller: str, callee: str) -> None:
    """Calls it directly while the pointer is the usual one. tracemalloc sets another."""
    function, target = module.function_named(caller), module.index_of(callee)
    slots = [at.offset + items.index(target) for at, items in module.elements if target in items]
    sites = [(start, end) for opcode, start, end in code.instructions(function.body) if opcode == code.CALL_INDIRECT]
    if len(sites) != 1 or not slots or function.signature.parameters != b"\x7f":
        raise Unsupported(f"{caller} is not a call through one pointer")
    ((start, end),), reader = sites, Reader(function.body)
    first = 1 + sum(count for count, _ in code.read_locals(reader))
    arguments = f"get:{first} get:{first + 1}"
    dispatch = (
        assemble.instructions(f"set:{first + 2} set:{first + 1} set:{first} get:{first + 2} {slots[0]} eq")
        + bytes([code.IF])
        + (function.signature.results or bytes([code.NO_RESULT]))
        + assemble.instructions(f"{arguments} call:{target} else {arguments} get:{first + 2}")
    )
    rest = function.body[reader.position : start] + dispatch + function.body[start:end] + bytes([code.END])
    function.body = assemble.body(first + 2, "")[:-1] + rest + function.body[end:]
