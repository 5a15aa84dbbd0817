"""`type_check=True`: rejects code whose use of the tools is surely wrong. It is no security boundary."""
