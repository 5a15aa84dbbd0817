"""Additions and corrections to the standard library and to packages."""
