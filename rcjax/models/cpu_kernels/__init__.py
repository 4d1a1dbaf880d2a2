"""Layers whose gradients are written out, as XLA's own are slow on a CPU."""
