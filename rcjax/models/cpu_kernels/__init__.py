"""Layers and gradients that are written out, as XLA's own are slow on a CPU."""
