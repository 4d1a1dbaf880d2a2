"""Trained networks, our own or imported, that lenses can be put on."""
