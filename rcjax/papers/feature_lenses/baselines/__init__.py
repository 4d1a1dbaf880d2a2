"""What the paper compares its lenses with."""
