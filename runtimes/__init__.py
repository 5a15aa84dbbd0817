"""Agent runtimes on top of the sandbox."""
