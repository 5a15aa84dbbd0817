"""Makes the guest: componentize-py, then the fuser, then the library archive."""

MODULE, LIBRARY, MANIFEST = "python.wasm.zlib", "library.zip.zlib", "manifest.json"
# A folder of the library. Each folder in it must show at the guest's root while the guest starts.
STARTUP = ".startup"


class BuildError(Exception):
    """The guest is missing or stale, and could not be built."""
