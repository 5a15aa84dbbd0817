"""Runs code in another process, a child or a server, while the tools and their gate stay with the caller."""
