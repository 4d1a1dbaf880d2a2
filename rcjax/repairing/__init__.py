"""Repairing a trained network from unlabelled photos: closed-form lenses, and a cascade."""
