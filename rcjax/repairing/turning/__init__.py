"""Undoing a turn in the pixels: a guide ranks the angles, and the host is tried on the best."""
