"""What runs inside the guest, where it is imported as `_sandbox`. It is a convenience, never a defence.

The host imports `protocol` and `values` too, so that both sides share one definition of each.
"""
