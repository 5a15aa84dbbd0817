"""The virtual system: files, clocks, entropy and stdio. It knows nothing of wasm, and its state is plain data."""
