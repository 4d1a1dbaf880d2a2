"""Repairing a trained network from unlabelled photos: by turning pictures back, and by lenses."""
