"""The audit log, and replaying its records."""
