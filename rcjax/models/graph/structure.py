"""Reads a network's parts off its graph: where it can be cut, its taps, and its head.

No architecture is known here. A *cut* is a value that every path from the picture to the output
passes through, so the network can be stopped at it and go on from it alone.
"""

import functools
import itertools
import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from rcjax.core.sizes import Size
from rcjax.models.graph.nodes import Node, needed
from rcjax.models.graph.operators import windows
from rcjax.models.graph.wiring import Place, Vector

_LINEAR = ("Conv", "Gemm", "MatMul", "Einsum")
_RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Cast")
_AFFINE = (*_RESHAPES, "Add", "Sub", "Mul", "Div", "BatchNormalization")
_MEANS = ("GlobalAveragePool", "AveragePool", "ReduceMean")
_BLOCK_ENDS = (
    *("Relu", "LeakyRelu", "PRelu", "Clip", "Gelu", "HardSwish", "Tanh", "Add", "Mul", "MaxPool"),
    *("BatchNormalization", "LayerNormalization", "RMSNormalization"),
)
_NORMS = {"LpNormalization", "ReduceL2", "Sqrt"}
_FEWEST_TAPS, _MOST_TAPS, _MOST_LEADING_TOKENS = 4, 6, 8


class Structure:
    """A graph up to `output`, for one picture of `size`.

    `shapes` leaves out its constants. The `opaque` values can't be read as real numbers.
    """

    def __init__(
        self,
        nodes: Sequence[Node],
        shapes: Mapping[str, tuple[int, ...]],
        size: Size,
        output: str,
        opaque: Collection[str] = (),
    ) -> None:
        self.nodes, self.output = needed(nodes, [output]), output
        self.shapes, self.size, self.opaque = shapes, size, opaque
        self.makers = {name: node for node in self.nodes for name in node.outputs}

    def varying(self, node: Node) -> list[str]:
        """Returns a node's inputs that depend on the picture."""
        return [name for name in dict.fromkeys(node.inputs) if name in self.shapes]

    @functools.cached_property
    def cuts(self) -> list[str]:
        """The cuts, in order. Once a cut has been computed, no earlier value is needed."""
        cuts, live = [], {self.output}
        for node in reversed(self.nodes):
            if len(live) == 1 and (name := min(live)) in node.outputs and name not in self.opaque:
                cuts.append(name)
            live = live.difference(node.outputs).union(self.varying(node))
        return cuts[::-1]

    def activation(self) -> Node | None:
        """The softmax or sigmoid that the graph ends with, if it does."""
        node = self._last_node()
        return node if node and node.operator in ("Softmax", "LogSoftmax", "Sigmoid") else None

    def ends_in_features(self) -> bool:
        """Whether it ends as a block does. Boxes and masks come from a head, or are gathered."""
        node = self._last_node()
        return bool(node and node.operator in _BLOCK_ENDS) and not self.ends_linearly()

    def ends_without_activation(self) -> bool:
        """Whether it plainly gives no probabilities, but logits, a map or a unit vector."""
        node, nearby = self._last_node(), {each.operator for each in self.nodes[-8:]}
        is_unit = node and node.operator in ("Div", "Mul", "LpNormalization") and nearby & _NORMS
        return bool(is_unit or self.ends_linearly() or self.spatial_axes(self.output))

    def ends_linearly(self) -> bool:
        """Whether the output is a linear layer's, as scores are, or a mean of such outputs."""
        name = self.output
        while node := self.makers.get(name):
            # Dynamic quantisation adds a scale and a zero point that depend on the picture.
            inputs = [x for x in self.varying(node) if self.shapes[x]]
            if node.operator in _LINEAR:
                return len(inputs) == 1
            is_affine = node.operator in (*_AFFINE, *_MEANS) and (
                len(inputs) == 1 or node.operator == "Add"
            )
            if not is_affine or (node.operator in _MEANS and self._follows_join(inputs[0])):
                return False
            name = inputs[0]
        return False

    def head_input(self) -> str:
        """The last cut before the last linear layer or, if there is none, that layer's input."""
        heads = [i for i, node in enumerate(self.nodes) if node.operator in _LINEAR]
        if not heads:
            return self.output
        earlier = {name for node in self.nodes[: heads[-1]] for name in node.outputs}
        cuts = (cut for cut in reversed(self.cuts) if cut in earlier)
        inputs = (x for x in self.varying(self.nodes[heads[-1]]) if x not in self.opaque)
        return next(itertools.chain(cuts, inputs), self.output)

    def taps(self) -> list[Place]:
        """The end of each stage: at each size of map, the end of the last block.

        A network with few sizes, such as a ViT, is cut into equal parts too.
        """
        return self._stage_ends(self._places(self.nodes))

    def backbone_taps(self) -> list[Place]:
        """As `taps`, for a graph that ends in boxes or masks, which may pass for tokens or maps.

        They come before the last layer. If there are several maps, any tokens are a head's.
        """
        layers = [i for i, node in enumerate(self.nodes) if node.operator in _LINEAR]
        places = self._places(self.nodes[: max(layers, default=0)])
        maps = [place for place in places if len(self.shapes[place.value]) == 4]
        return self._stage_ends(maps if len({place.grid for place in maps}) > 1 else places)

    def _places(self, nodes: Sequence[Node]) -> list[Place]:
        first = next((i for i, node in enumerate(nodes) if node.operator in _LINEAR), 0)
        learned = {name for node in nodes[first:] for name in node.outputs}
        return [p for cut in self.cuts if cut in learned and (p := self._place(cut))]

    def _stage_ends(self, places: list[Place]) -> list[Place]:
        places = [
            p
            for p, later in itertools.zip_longest(places, places[1:])
            if not (later and later.before_relu == p.value)
        ]
        blocks = [place for place in places if self._follows_join(place.value)]
        ends = []
        for _, group in itertools.groupby(places, lambda place: place.grid):
            stage = list(group)
            ends.append([place for place in stage if place in blocks] or stage)
        chosen = {stage[-1] for stage in ends}
        if len(chosen) < _FEWEST_TAPS:
            pool = blocks if len(blocks) > 1 else places
            shares = np.arange(1, _FEWEST_TAPS + 1) * len(pool) // _FEWEST_TAPS
            chosen |= {pool[share - 1] for share in shares if share}
        return [place for place in places if place in chosen][-_MOST_TAPS:]

    def before_relu(self, value: str) -> str | None:
        node = self.makers[value]
        return node.inputs[0] if node.operator == "Relu" else None

    def vector(self, value: str) -> Vector:
        """Reads a value as a vector. A map or tokens are averaged."""
        return Vector(value, tuple(self.spatial_axes(value)))

    def channel_axis(self, value: str) -> int:
        """Finds a value's channels, by following them from the layer that last mixed them."""
        shape, turns = self.shapes[value], list[Sequence[int]]()
        if self.size.is_square and len(shape) == 4 and shape[1:].count(shape[2]) == 2:
            return 1 if shape[2] == shape[3] else 3
        while (node := self.makers.get(value)) and len(self.shapes[value]) == len(shape):
            if node.operator in (*windows.OPERATORS, "MatMul", "LayerNormalization"):
                axis = 1 if node.operator in windows.OPERATORS else len(shape) - 1
                return functools.reduce(lambda axis, perm: perm.index(axis), turns[::-1], axis)
            if node.operator == "Transpose":
                turns.append(node.attributes.get("perm") or range(len(shape))[::-1])
            value = self.varying(node)[0]
        return len(shape) - 1

    def spatial_axes(self, value: str) -> list[int]:
        """Returns the axes to average, to make a vector of a map or tokens. A vector has none."""
        shape = self.shapes[value]
        if max(shape, default=1) == math.prod(shape):
            return []
        return [axis for axis in range(len(shape)) if axis != self.channel_axis(value)]

    def _last_node(self) -> Node | None:
        node = self.makers.get(self.output)
        while node and node.operator in _RESHAPES:
            node = self.makers.get(node.inputs[0])
        return node

    def _place(self, value: str) -> Place | None:
        shape, (height, width) = self.shapes[value], self.size
        if shape[:1] != (1,) or self.makers[value].operator in (*_RESHAPES, "Pad"):
            return None
        if len(shape) == 3 and self._follows_join(value):
            rows = math.isqrt(shape[1] * height // width)
            grid, axis = Size(rows, rows * width // height), 2
            fits = shape[1] - grid.area <= _MOST_LEADING_TOKENS and rows * width % height == 0
        elif len(shape) == 4 and (axis := self.channel_axis(value)) in (1, 3):
            grid = Size(*(shape[2:] if axis == 1 else shape[1:3]))
            fits = grid.is_square or not self.size.is_square
        else:
            return None
        return Place(value, grid, axis, self.before_relu(value)) if fits and min(grid) > 1 else None

    def _follows_join(self, value: str) -> bool:
        """Whether branches meet in it, or just before its ReLU, as they do at a block's end."""
        node = self.makers.get(value)
        node = node and self.makers.get(self.before_relu(value) or value)
        return bool(
            node and node.operator in ("Add", "Sum", "Concat") and len(self.varying(node)) > 1
        )
