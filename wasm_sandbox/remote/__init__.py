"""Runs code outside the caller's process. The caller keeps the tools, and every check on their calls.

`client` is the caller's end: ProcessExecutor and RemoteExecutor. The far end is a child process (`worker`) or
`wasm-sandbox serve` (`server`), and both carry out a run with `hosting`. `protocol` holds the messages between the
ends. The server also takes plain HTTP requests, for code that calls no tool. `confinement` is the wall around a worker.
"""
