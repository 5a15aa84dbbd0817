"""Reads what a model wrote: its reasoning sections, its code blocks and its JSON."""
