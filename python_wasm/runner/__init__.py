"""What runs inside the guest, where it is imported as `_sandbox`. It is a convenience, never a defence.

The host imports `protocol`, `values` and `integers.switches` too, so that both sides share one definition of each.
"""
