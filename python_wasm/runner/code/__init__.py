"""Compiles and runs the user's code, and describes how it failed."""
