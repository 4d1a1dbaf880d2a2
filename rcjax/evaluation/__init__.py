"""Scores a `Predictor` on changed images. `loop.py` runs it, and the other files reduce that."""
