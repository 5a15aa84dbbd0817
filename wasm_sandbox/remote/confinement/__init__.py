"""The second wall: what Linux lets a ProcessExecutor's worker do once it is set up. See docs/confinement.md.

In the parent, `policy` decides what each worker gets, from a `trial` of the machine and the `grants` of a run's mounts.
In the worker, `entering` prepares the cache and then raises the `walls`: Landlock around the files that `readable` and
the grants name, and seccomp around the `system_calls`. The parent then stands in for it in `permissions` and `stderr`.
"""
