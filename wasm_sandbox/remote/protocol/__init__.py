"""The messages between a caller and the process that runs its code."""
