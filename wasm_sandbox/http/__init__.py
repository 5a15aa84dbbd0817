"""Outgoing HTTP: the tool, and what the library's own clients share."""
