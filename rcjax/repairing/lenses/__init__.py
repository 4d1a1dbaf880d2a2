"""Lenses that are tried on the late feature maps, for changes that only the host recognises."""
