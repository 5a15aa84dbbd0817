"""The file system's fixed limits. They stand apart, so that knowing them does not take importing it."""

MAX_NAME_BYTES = 255
MAX_PATH_BYTES = 4096
MAX_DEPTH = 64


class TooManyHandles(Exception):
    pass
