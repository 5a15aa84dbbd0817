"""Names in a path that mean something to the host. They let both kinds of WASI carry the calls that neither has.

A request is the path `{REQUEST}{verb} {number} {path}`. The guest reads it as a link, whose target is the reply.
The request's own path starts at the descriptor that it is sent through.

    access     the path                    -> which of R_OK, W_OK and X_OK hold
    chmod      a mode; the path or nothing -> nothing. With no path, it is for the descriptor
    umask      the mask                    -> nothing
    usage                                  -> the quota's bytes, and how many are used
    resolve    a folder's path             -> its absolute path, with no link or `..` in it
    watch      a folder's path             -> nothing
    watched                                -> the absolute path that this folder has now
    dup        a descriptor; one to replace, or nothing -> the copy. Only preview 1 lets the host number descriptors
"""

REQUEST = "\x7frequest "
# Opened to read, it is a new pipe. Opened to write, from a pipe's descriptor, it is the other end.
PIPE = "\x7fpipe"
# Stands for a folder that was removed from the one before it. libc keeps the working folder only as a path.
REMOVED = "\x7fremoved"
MAX_DESCRIPTORS = 1 << 14
