"""The orienter, which turns pictures upright. `orienter.py` runs it, and `fitting.py` fits it."""
