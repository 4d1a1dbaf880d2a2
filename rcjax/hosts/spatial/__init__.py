"""The tasks whose answers lie somewhere in the picture: those of detectors and segmenters."""
