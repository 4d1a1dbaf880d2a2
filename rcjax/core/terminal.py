"""Text that is laid out for a terminal."""


def printable(name: str) -> str:
    """Escapes any control characters in a name, which a terminal would obey."""
    return name if name.isprintable() else repr(name)


def aligned(rows: list[list[str]]) -> str:
    """A table whose first column is set to the left, and the others to the right."""
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join("  ".join([r[0].ljust(first), *map(str.rjust, r[1:], others)]) for r in rows)
