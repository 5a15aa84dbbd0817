"""Interpreters whose state lasts: files, history, rollback, fork, pause, blobs and stores."""
