"""Puts together and takes apart a network's variables, which are nested dicts of arrays."""

from typing import Any

from flax.traverse_util import flatten_dict, unflatten_dict


def overlaid(below: Any, above: Any) -> dict[str, Any]:
    """The arrays of both. Where both have one, it is that from `above`."""
    return unflatten_dict(flatten_dict(below) | flatten_dict(above))


def restricted(variables: Any, like: Any) -> dict[str, Any]:
    """Only the arrays that `like` has too."""
    wanted = flatten_dict(like)
    return unflatten_dict(
        {path: x for path, x in flatten_dict(variables).items() if path in wanted}
    )
