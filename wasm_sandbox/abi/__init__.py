"""WASI, as thin tables over the virtual system."""
