"""Undoing a change in the feature maps: closed-form lenses, and a router to propose them."""
