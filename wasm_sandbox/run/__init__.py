"""A run's life, from its plan through the queue to its result."""
