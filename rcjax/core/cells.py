"""Keeps users' text as text in a spreadsheet."""

import re

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def path_cell(path: str) -> str:
    """Keeps a spreadsheet from running a path as a formula, and leaves it a valid path."""
    return _as_utf8(f"./{path}" if path.startswith(_FORMULA_STARTS) else path)


def text_cell(text: str) -> str:
    """Keeps a spreadsheet from running a name as a formula."""
    is_formula = text.startswith(_FORMULA_STARTS) and not re.fullmatch(r"[+-]\d+", text)
    return _as_utf8(f"'{text}" if is_formula else text)


def _as_utf8(name: str) -> str:
    """Escapes the bytes of a file's name that are not UTF-8."""
    return name.encode(errors="backslashreplace").decode()
