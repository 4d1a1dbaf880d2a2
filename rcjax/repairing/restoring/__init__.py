"""Corrects a degraded picture with lenses that a gate picks. Start at `restorer.py`."""
