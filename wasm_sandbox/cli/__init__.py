"""The `wasm-sandbox` command."""
