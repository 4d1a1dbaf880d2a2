"""The public functions. Each resolves names and paths, and calls one job."""
