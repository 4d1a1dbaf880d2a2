"""Repairs from field photos, which have no labels and no clean twins. Start at `diagnosis.py`."""
