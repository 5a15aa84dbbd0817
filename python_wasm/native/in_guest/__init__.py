"""Scripts that the host runs in a guest while it prepares compiled packages. Each has a `main` that returns JSON."""
