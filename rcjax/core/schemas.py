"""Checks what was read from a file against its schema, which is a `TypedDict`."""

import copy
import re
from typing import Annotated, Any

import msgspec

from rcjax.core.errors import RcjaxError

Count = Annotated[int, msgspec.Meta(ge=0)]
Digest = Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{64}$")]


def mismatch(content: Any, schema: Any) -> str | None:
    """The first missing or mistyped key, if there is one. Keys beyond the schema are allowed.

    >>> mismatch({"steps": "many"}, dict[str, Count])
    'Expected `int`, got `str` - at `$.steps`'
    """
    try:
        msgspec.convert(content, schema)
    except ValueError as error:  # Also that of a key which is not Unicode.
        return _with_keys_named(str(error), content, schema)
    return None


def _with_keys_named(fault: str, content: Any, schema: Any) -> str:
    """msgspec writes [...] for the key of a plain dict, so each key is tried by itself."""
    if not (place := re.search(r"`\$((?:\.\w+)*)\[\.\.\.\]", fault)):
        return fault
    content = inner = copy.deepcopy(content)
    for name in place[1].split(".")[1:]:
        inner = inner[name]
    for key, value in list(inner.items()):
        inner.clear()
        inner[key] = value
        try:
            msgspec.convert(content, schema)
        except ValueError as error:
            if str(error) == fault:
                return fault.replace("[...]", f".{key}", 1)
    return fault


def edited_error(file: object, fault: object) -> RcjaxError:
    return RcjaxError(
        f"{file} is not as rcjax wrote it: {str(fault).rstrip('.')}. Undo the edit, or copy the "
        "file again."
    )
