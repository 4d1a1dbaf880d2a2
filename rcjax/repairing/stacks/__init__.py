"""Undoing a change that leaves things where they are: a lens on the pixels, then some on taps."""
