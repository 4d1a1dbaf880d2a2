"""Layers in forms that are quicker on a CPU than XLA's own, which every other device gets."""
