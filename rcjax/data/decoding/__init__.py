"""From an image file's bytes to its pixels, including the files that Pillow alone gets wrong."""
