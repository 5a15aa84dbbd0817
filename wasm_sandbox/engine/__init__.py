"""The only code that imports wasmtime."""
