"""End-to-end exports: the corners in pixels, the score and the class, in one tensor or several."""

import jax.numpy as jnp
from jaxtyping import Array

from rcjax.core.sizes import Size
from rcjax.hosts.spatial.layouts import layout


class Xyxy(layout.Layout):
    shape = "[boxes, 6], or those columns in several outputs: corners in pixels, score and class"

    def class_count(self, shapes: layout.Shapes, size: Size) -> int | None:
        rows, columns = zip(*shapes, strict=True)
        return 0 if len(set(rows)) == 1 and sum(columns) == 6 and columns[0] >= 4 else None

    def decode(self, tensors: list[Array], size: Size) -> layout.Candidates:
        *corners, scores, classes = jnp.unstack(jnp.concatenate(tensors, axis=-1), axis=-1)
        return layout.Candidates(corners, scores, classes)

    def encode(self, tensors: list[Array], corners: list[Array], size: Size) -> list[Array]:
        first, *others = tensors
        return [jnp.concatenate([jnp.stack(corners, axis=-1), first[..., 4:]], axis=-1), *others]
