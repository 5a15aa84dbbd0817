"""What reads the code. It runs in a process of its own, which imports this folder alone, so that it starts quickly."""
