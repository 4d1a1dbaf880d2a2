"""ONNX's operators as JAX functions.

Each takes a node's inputs by position, and its attributes by name. Later opsets turned some
attributes into inputs, and one parameter serves both. What must be known when the graph is traced,
such as a shape, comes as a NumPy array.
"""

from collections.abc import Callable
from typing import Any

from rcjax.models.graph.operators import dense, elementwise, resizing, shapes, windows

OPERATORS: dict[str, Callable[..., Any]] = {
    **elementwise.OPERATORS,
    **shapes.OPERATORS,
    **dense.OPERATORS,
    **windows.OPERATORS,
    **resizing.OPERATORS,
}
