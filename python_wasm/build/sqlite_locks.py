"""Gives SQLite the locking that it has on Unix.

Built for WASI, it locks a database by making a folder beside it, so a reader and a writer shut each other out. Its Unix
locking is in the build too. That keeps track of this process's connections itself, and uses `fcntl` only against other
processes, of which a guest has none.
"""

from .wasm import assemble, code
from .wasm.binary import Unsupported
from .wasm.module import I32, Module, load_constant

F_GETLK, F_SETLK, F_UNLCK = 12, 13, 2


def use_unix_locks(module: Module) -> None:
    for name, command in (("unixCheckReservedLock", F_GETLK), ("unixLock", F_SETLK)):
        if load_constant(command, I32) not in module.function_named(name).body:
            raise Unsupported(f"{name} does not use fcntl's command {command}")
    # Each of these returns the table of functions for one way of locking.
    module.function_named("dotlockIoFinderImpl").body = module.function_named("posixIoFinderImpl").body
    _grant_every_lock(module)


def _grant_every_lock(module: Module) -> None:
    fcntl = module.function_named("fcntl")
    # Local 1 is the command. Local 2 points to the address of a `struct flock`, which starts with the lock's type.
    locks = assemble.instructions(f"""
        get:1 {F_SETLK} eq if 0 return end
        get:1 {F_GETLK} eq if get:2 load:0 {F_UNLCK} store:0 0 return end""")
    declarations, block = code.as_block(fcntl.body, fcntl.signature.results)
    fcntl.body = declarations + locks + block + bytes([code.END])
