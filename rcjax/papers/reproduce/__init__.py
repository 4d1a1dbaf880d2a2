"""The papers' tables: what they hold, the runs that fill them, and their text."""
