"""What can happen to a picture: `Change`, its kinds, and their names."""
