"""`ProcessExecutor` and `RemoteExecutor`: the caller's end, which keeps the tools and the gate."""
