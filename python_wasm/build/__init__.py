"""Makes the guest: componentize-py, then the fuser, then the library archive."""

MODULE, LIBRARY, MANIFEST = "python.wasm.zlib", "library.zip.zlib", "manifest.json"


class BuildError(Exception):
    """The guest is missing or stale, and could not be built."""
