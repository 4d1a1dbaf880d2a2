"""An audit: its measurements, its sentences and its page."""
