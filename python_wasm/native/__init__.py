"""The guest's side of compiled packages: the linker, and the scripts that run in a guest to prepare them."""

# What the guest's CPython calls an extension module.
SUFFIX = ".cpython-314-wasm32-wasi.so"


def guest_path(position: int, name: str) -> str:
    """What the guest opens a linked library by. Each has a numbered folder, so that their order is fixed."""
    return f"/{position + 1}/{name}"
