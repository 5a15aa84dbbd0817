"""Interpreters whose state lasts: rollback, fork, pause, save and load."""
