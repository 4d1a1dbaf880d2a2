"""The two papers, and their tables."""
