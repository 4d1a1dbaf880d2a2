"""The nodes of a graph, which are ONNX's."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
from jaxtyping import Array

from rcjax.models.graph.operators import OPERATORS


class Node(NamedTuple):
    """One operator, with the names of its values. An input that is left out is named ""."""

    operator: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    attributes: dict[str, Any]

    def run(self, values: Mapping[str, Any]) -> dict[str, Array]:
        inputs = (values[name] if name else None for name in self.inputs)
        with jax.numpy_rank_promotion("allow"):
            results = OPERATORS[self.operator](*inputs, **self.attributes)
        return dict(
            zip(self.outputs, results if isinstance(results, tuple) else [results], strict=False)
        )


def needed(nodes: Sequence[Node], wanted: Iterable[str], given: Iterable[str] = ()) -> list[Node]:
    """Returns the nodes that it takes to get from some values to others, in order."""
    given = set(given)
    missing, kept = set(wanted) - given, []
    for node in reversed(nodes):
        if not missing.isdisjoint(node.outputs):
            kept.append(node)
            missing.update(name for name in node.inputs if name not in given)
    return kept[::-1]
