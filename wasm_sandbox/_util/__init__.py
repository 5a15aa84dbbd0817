"""What knows nothing of sandboxes: threads, deadlines, forking and other plumbing."""
