"""Checks a call's arguments, against a function's annotations or a JSON Schema."""
