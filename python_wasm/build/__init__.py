"""Makes the guest: componentize-py, then the fuser, then the library archive."""
