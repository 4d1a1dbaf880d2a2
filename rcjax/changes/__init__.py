"""What can happen to a picture: `Change`, its families and their names."""
