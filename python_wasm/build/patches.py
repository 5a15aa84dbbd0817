"""Changes to the guest's C code, each refused unless the code looks exactly as expected."""

import struct

from .libc_files import patch_files
from .wasm import assemble, code
from .wasm.binary import Unsupported, signed, unsigned
from .wasm.module import I32, Function, Module, load_constant

EIO, ENOSPC, EMFILE = 29, 51, 33
# libc's errno for each of WASI's first error codes, which each of its source files repeats. The last is "quota".
_ERRNO_TABLE = (2, 6, 7, 8, 10, 16, 19)
O_APPEND, _OPEN_FLAGS_OFFSET = 1, 16
_STACK_BYTES = 1 << 20

# CPython notices deep recursion by watching the C stack in linear memory. These recurse with little or none of it,
# so the engine's own stack would overflow first, which nothing can catch.
_STACK_PADDING = {
    # An object of any type frees what it holds through this.
    "_Py_Dealloc": 64,
    **dict.fromkeys(("list_richcompare", "tuple_richcompare", "dict_richcompare", "object_recursive_isinstance"), 32),
    "set_richcompare": 64,
    # These take time that is quadratic in the depth, so they should fail sooner.
    **dict.fromkeys(("list_repr", "tuple_repr", "dict_repr"), 128),
}


def patch(module: Module) -> None:
    # libc reports every failed stream write as EIO. Here a write can only fail on the file quota.
    replace_constant(module.function_named("__wasilibc_write"), EIO, ENOSPC, expected=2)
    # WASI 0.2 has no code for too many open files, so the host sends "quota".
    old, new = (struct.pack("<7I", *_ERRNO_TABLE[:-1], last) for last in (_ERRNO_TABLE[-1], EMFILE))
    replace_data(module, old, new, expected=21)
    # The usual modes. Without these, an archive made in the guest would hold files that nobody can read.
    old, new = (
        struct.pack("<6I", 0x6000, 0x2000, 0x4000 | folder, 0, 0xA000, 0x8000 | file)
        for folder, file in ((0, 0), (0o755, 0o644))
    )
    replace_data(module, old, new, expected=2)
    _correct_append_mode(module)
    patch_files(module)
    _finish_each_run(module)
    _free_sent_messages(module)
    for name, size in _STACK_PADDING.items():
        pad_stack(module.function_named(name), stack_pointer(module), size)


def _correct_append_mode(module: Module) -> None:
    """libc moves to the end at every seek, so `seek(0); read()` gives nothing. It should do so at every write."""
    replace_constant(module.function_named("file_seek"), O_APPEND, 0, expected=2)
    seek_end = module.index_of("file_seek_end")
    file = bytes([code.LOCAL_GET, 0])
    is_appending = (
        file + bytes([code.I32_LOAD8_U, 0, _OPEN_FLAGS_OFFSET]) + load_constant(O_APPEND, I32) + bytes([code.I32_AND])
    )
    move = file + bytes([code.CALL]) + unsigned(seek_end) + bytes([code.DROP])
    function = module.function_named("file_get_write_stream")
    declarations, block = code.as_block(function.body, function.signature.results)
    function.body = (
        declarations
        + is_appending
        + bytes([code.IF, code.NO_RESULT])
        + move
        + bytes([code.END])
        + block
        + bytes([code.END])
    )


def _finish_each_run(module: Module) -> None:
    """`run` leaves the C stack lowered and misaligned, until its companion is called."""
    run = module.function_named("run")
    declarations, block = code.as_block(run.body, run.signature.results)
    run.body = (
        declarations + block + bytes([code.CALL]) + unsigned(module.index_of("cabi_post_run")) + bytes([code.END])
    )
    del module.exports["cabi_post_run"]


def _free_sent_messages(module: Module) -> None:
    """The binding copies each message for the host, and never frees the copy."""
    function = module.function_named("adapter call")
    channel = next(index for index, item in enumerate(module.imports) if item.name == "call")
    # Local 2 is the copy's address, and local 3 its size.
    sending = assemble.instructions(f"get:2 get:3 get:1 0 add call:{channel}")
    if function.body.count(sending) != 1:
        raise Unsupported("the channel's import is not called as expected")
    freeing = assemble.instructions(f"get:2 call:{module.index_of('free')}")
    function.body = function.body.replace(sending, sending + freeing)


def replace_constant(function: Function, old: int, new: int, *, expected: int) -> None:
    pattern, body = load_constant(old, I32), bytearray(function.body)
    places = [(start, end) for _, start, end in code.instructions(function.body) if body[start:end] == pattern]
    if len(places) != expected:
        raise Unsupported(f"{function.name} holds the constant {old} {len(places)} times, not {expected}")
    for start, end in reversed(places):
        body[start:end] = load_constant(new, I32)
    function.body = bytes(body)


def replace_data(module: Module, old: bytes, new: bytes, *, expected: int) -> None:
    ((offset, image),) = module.data
    if (count := image.count(old)) != expected:
        raise Unsupported(f"the data holds {old.hex()} {count} times, not {expected}")
    module.data = [(offset, image.replace(old, new))]


def stack_pointer(module: Module) -> int:
    found = [index for index, item in enumerate(module.globals) if item.value.offset == _STACK_BYTES]
    if len(found) != 1:
        raise Unsupported(f"{len(found)} globals could be the stack pointer")
    return found[0]


def pad_stack(function: Function, pointer: int, size: int) -> None:
    """Makes the function hold `size` more bytes of the C stack while it runs."""

    def move(by: int) -> bytes:
        get, put = (bytes([opcode]) + unsigned(pointer) for opcode in (code.GLOBAL_GET, code.GLOBAL_SET))
        return get + bytes([code.I32_CONST]) + signed(by) + bytes([code.I32_ADD]) + put

    declarations, block = code.as_block(function.body, function.signature.results)
    function.body = declarations + move(-size) + block + move(size) + bytes([code.END])
