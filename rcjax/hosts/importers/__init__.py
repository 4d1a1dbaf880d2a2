"""Hosts from models that were made elsewhere, with a file for each source."""
