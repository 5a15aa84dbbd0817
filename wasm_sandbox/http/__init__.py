"""The HTTP tool."""
