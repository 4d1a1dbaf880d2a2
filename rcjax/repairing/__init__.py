"""Repairs a frozen host from photos without labels. `repair.py` is the place to start."""
