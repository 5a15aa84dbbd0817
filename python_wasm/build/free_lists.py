"""Speeds up small allocations. This CPython was built without pymalloc."""

from __future__ import annotations

from .patches import stack_pointer
from .wasm import assemble
from .wasm.binary import Unsupported
from .wasm.module import Constant, Module

# dlmalloc's chunks are multiples of 16 bytes, with their size in the 4 before the address.
_LARGEST_CHUNK, _KEPT_OF_EACH_SIZE = 512, 256


def keep_free_lists(module: Module) -> None:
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
