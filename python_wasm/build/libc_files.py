"""Brings libc's paths and descriptors closer to POSIX. `runner/process` holds the other half, in Python."""

from __future__ import annotations

from .wasm import assemble
from .wasm.binary import Unsupported
from .wasm.module import Function, Module

_EBADF, _EINVAL, _ENOTSUP, _ESPIPE = 8, 28, 58, 70
# The three standard streams and the root folder.
_PERMANENT_DESCRIPTORS = 4
# An open file starts with the host's handle, and a standard stream with its number. Only the root's handle is as low.
_LAST_PERMANENT_HANDLE = 2
_STDIN_HANDLE, _STDERR_HANDLE = 2, 4
# Padding at the end of an open file. It counts the descriptors that share the file, less one.
_COPIES = 36
# Padding after the handle. It marks a pipe.
_IS_PIPE = 4
_TYPE_BITS, _FIFO = 0o170000, 0o010000
# In `struct stat`: the upper half of the link count, and the mode.
_MODE_CHANGES, _MODE = 20, 24
_HOST_READ_BYTES = 1 << 20


def patch_files(module: Module) -> None:
    # libc would read the empty path as the working folder. Each caller turns -1 into ENOENT.
    _wrap(module, "__wasilibc_find_relpath_alloc", "get:0 load8:0 eqz if -1 return end {original}")
    # A file that took the number of a closed stream would get the input or output of every later run.
    _wrap(module, "close", f"get:0 {_PERMANENT_DESCRIPTORS} lt_u if 0 return end {{original}}")
    _add_dup(module)
    _complete_stat(module)
    _refuse_seeks_in_pipes(module)
    # After a failed read it copies and frees an answer that was never set. Its size is at 20 in the frame.
    _replace(module.function_named("pread"), "get:4 load:28 get:2", "get:4 0 store:20 get:4 load:28 get:2")
    _read_in_full(module, "read", "")
    _read_in_full(module, "pread", "get:3 get:{total} extend add64")


def _add_dup(module: Module) -> None:
    """The upper half of the argument, if it is set, is one more than an open descriptor that the copy replaces."""
    find, insert, renumber = (module.index_of(f"descriptor_table_{name}") for name in ("get_ref", "insert", "renumber"))
    function = module.function_named("_Py_dup")
    _replace(function, f"{_ENOTSUP} store:0", f"{_EBADF} store:0")
    _wrap(
        module,
        "_Py_dup",
        f"""get:0 65535 and call:{find} tee:1 if
              {_LAST_PERMANENT_HANDLE} get:1 load:0 tee:2 load:0 lt_u if
                get:2 get:2 load:{_COPIES} 1 add store:{_COPIES}
              end
              get:1 call:{insert} set:1
              get:0 16 shr_u tee:2 if get:1 get:2 1 sub tee:1 call:{renumber} drop end
              get:1 return
            end
            {{original}}""",
    )
    module.function_named("stdio_free").body = assemble.body(1, "")
    _wrap(
        module,
        "file_free",
        f"""get:0 load:0 {_LAST_PERMANENT_HANDLE + 1} lt_u if return end
            get:0 load:{_COPIES} tee:1 if get:0 get:1 1 sub store:{_COPIES} return end
            {{original}}""",
    )


def _complete_stat(module: Module) -> None:
    # It asks for the inode of a link itself, even where it follows the link for all else. Local 3 is its flags.
    _replace(
        module.function_named("__wasilibc_nocwd_fstatat"),
        "load:140 0 get:4 132 add",
        "load:140 get:3 -1 xor 1 and get:4 132 add",
    )
    # WASI has no permissions, so the host sends the bits that differ from the usual mode beside the link count.
    for name, status in (("file_fstat", "get:1"), ("__wasilibc_nocwd_fstatat", "get:2")):
        _wrap(
            module,
            name,
            f"""{{original}} if -1 return end
                {status} {status} load:{_MODE} {status} load:{_MODE_CHANGES} xor store:{_MODE}
                {status} 0 store:{_MODE_CHANGES}
                0""",
        )
    # A standard stream poses as a file with the stream's handle, so that the host describes it.
    module.function_named("stdio_fstat").body = assemble.body(
        1,
        f"""get:0 get:0 load:0 tee:2 {_STDIN_HANDLE} add store:0
            get:0 get:1 call:{module.index_of("file_fstat")}
            get:0 get:2 store:0""",
    )


def _refuse_seeks_in_pipes(module: Module) -> None:
    """libc seeks without asking the host. It learns of a pipe at `fstat`, which Python calls for each file it opens."""
    _wrap(
        module,
        "file_fstat",
        f"""{{original}} if -1 return end
            {_STDERR_HANDLE} get:0 load:0 lt_u if
              get:0 get:1 load:{_MODE} {_TYPE_BITS} and {_FIFO} eq store:{_IS_PIPE}
            end
            0""",
    )
    # Something that has no function for seeking is refused already, though with the wrong error.
    seeker = "get:0 load:4 load:24"
    for function in map(module.function_named, ("__lseek", "__wasilibc_tell")):
        _replace(function, seeker, f"0 {seeker} get:0 load:0 load:{_IS_PIPE} select")
        _replace(function, f"{_EINVAL} store:0", f"{_ESPIPE} store:0")


def _read_in_full(module: Module, name: str, offset: str) -> None:
    """The host answers in pieces, but code expects one read of a file to give all that it asked for."""
    total = len(module.function_named(name).signature.parameters)
    piece = total + 1
    _wrap(
        module,
        name,
        f"""loop
              get:0 get:1 get:{total} add get:2 get:{total} sub {offset.format(total=total)} {{call}}
              tee:{piece} -1 eq if get:{total} if get:{total} return end -1 return end
              get:{total} get:{piece} add tee:{total} get:2 lt_u get:{piece} {_HOST_READ_BYTES} eq and br_if:0
            end
            get:{total}""",
    )


def _wrap(module: Module, name: str, text: str) -> None:
    """Gives a function a new body with two locals. `{call}` calls the old one; `{original}` also passes arguments."""
    function = module.function_named(name)
    call = f"call:{len(module.imports) + len(module.functions)}"
    module.functions.append(Function(function.signature, function.body, f"{name} unwrapped"))
    arguments = " ".join(f"get:{index}" for index in range(len(function.signature.parameters)))
    function.body = assemble.body(2, text.format(call=call, original=f"{arguments} {call}"))


def _replace(function: Function, old: str, new: str) -> None:
    pattern = assemble.instructions(old)
    if function.body.count(pattern) != 1:
        raise Unsupported(f"{function.name} does not hold `{old}` exactly once")
    function.body = function.body.replace(pattern, assemble.instructions(new))
