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
    list       a folder's path, or nothing -> the first page of its listing, or ENOTSUP if WASI's calls are to be used
    more       the number that ended a page -> the next page, or EBUSY if another listing has begun since

A page has a mark, a name and `/` for each entry. It ends with a number, which is 0 on the last page.
"""

REQUEST = "\x7frequest "
# Opened to read, it is a new pipe. Opened to write, from a pipe's descriptor, it is the other end.
PIPE = "\x7fpipe"
# Stands for a folder that was removed from the one before it. libc keeps the working folder only as a path.
REMOVED = "\x7fremoved"
MAX_DESCRIPTORS = 1 << 14
# The marks of a listing's entries. OTHER is a device.
FOLDER, FILE, LINK, OTHER = "d", "f", "l", "o"
# `os.readlink` has room for 4,096.
PAGE_BYTES = 4000
