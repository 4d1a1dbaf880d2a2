"""Checks what was read from a file against its schema, which is a `TypedDict`."""

from typing import Annotated, Any

import msgspec

from rcjax.core.errors import RcjaxError

Count = Annotated[int, msgspec.Meta(ge=0)]
Digest = Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{64}$")]


def mismatch(content: Any, schema: Any) -> str | None:
    """Describes the first missing or mistyped key, if any. Keys beyond the schema are allowed.

    >>> mismatch(["many"], list[Count])
    'Expected `int`, got `str` - at `$[0]`'
    """
    try:
        msgspec.convert(content, schema)
    except ValueError as error:  # Also that of a key which is not Unicode.
        return str(error)
    return None


def edited_error(file: object, fault: object) -> RcjaxError:
    return RcjaxError(
        f"{file} is not as rcjax wrote it: {str(fault).rstrip('.')}. Undo the edit, or copy the "
        "file again."
    )
