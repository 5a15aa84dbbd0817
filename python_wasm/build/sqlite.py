"""Makes SQLite, which is built for WASI, behave as it does on Unix."""

from .wasm import assemble, code
from .wasm.binary import Unsupported
from .wasm.module import I32, Module, load_constant

F_GETLK, F_SETLK, F_UNLCK = 12, 13, 2


def patch_sqlite(module: Module) -> None:
    _use_unix_locks(module)
    _accept_local_time(module)


def _use_unix_locks(module: Module) -> None:
    """It would lock a database by making a folder beside it, so that a reader and a writer shut each other out.

    Its Unix locking is in the build too. That keeps track of this process's connections itself, and uses `fcntl` only
    against other processes, of which a guest has none.
    """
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


def _accept_local_time(module: Module) -> None:
    """`datetime('now', 'localtime')` would be NULL. Local time is UTC here, so both modifiers can be skipped."""
    ((start, data),) = module.data
    local, utc = (start.offset + data.index(text) for text in (b"localtime\0", b"utc\0"))
    compare = module.index_of("sqlite3_stricmp")
    function = module.function_named("isDate")
    # This is in the loop over the modifiers. Local 9 is one's text, local 12 its index, and local 1 where they end.
    refusing_null = assemble.instructions("1 set:5 get:9 eqz br_if:2")
    if function.body.count(refusing_null) != 1:
        raise Unsupported("isDate does not read its modifiers as expected")
    skipping = assemble.instructions(f"""
        get:9 {local} call:{compare} eqz get:9 {utc} call:{compare} eqz add
        if get:12 1 add tee:12 get:1 eq br_if:2 br:1 end""")
    function.body = function.body.replace(refusing_null, refusing_null + skipping)
