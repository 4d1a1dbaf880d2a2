"""Configs: their files, their limits, and the sections that every recipe has."""
