"""Ways to train. Each is a `Method`, a small value handed to the one trainer."""
