"""Pytrees whose arrays all have a row for each example."""

from collections.abc import Iterable
from typing import Any, TypeVar

import jax
import numpy as np

Tree = TypeVar("Tree")


def count(tree: Any) -> int:
    return len(jax.tree.leaves(tree)[0])


def rows(tree: Tree, index: Any) -> Tree:
    return jax.tree.map(lambda x: x[index], tree)


def stacked(examples: Iterable[Tree]) -> Tree:
    return jax.tree.map(lambda *parts: np.stack(parts), *examples)


def joined(trees: Iterable[Tree]) -> Tree:
    return jax.tree.map(lambda *parts: np.concatenate(parts), *trees)
