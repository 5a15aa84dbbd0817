"""Sessions that outlast a process, in SQLite or PostgreSQL. docs/formats.md describes what is stored."""
