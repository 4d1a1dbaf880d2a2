"""YOLOv8, v9 and 11: a column for each candidate, and no objectness."""

import jax.numpy as jnp
from jaxtyping import Array

from rcjax.core.sizes import Size
from rcjax.hosts.spatial.layouts import layout


class YoloV8(layout.Layout):
    shape = "[4 + classes, candidates], with centres and sizes in pixels"
    overlap = 0.7

    def class_count(self, shapes: layout.Shapes, size: Size) -> int | None:
        match shapes:
            case [(rows, candidates)] if 4 < rows < candidates:
                return rows - 4
        return None

    def decode(self, tensors: list[Array], size: Size) -> layout.Candidates:
        places, scores = jnp.split(tensors[0], [4], axis=1)
        corners = layout.from_centres(*jnp.unstack(places, axis=1))
        return layout.Candidates(corners, scores.max(axis=1), scores.argmax(axis=1))

    def encode(self, tensors: list[Array], corners: list[Array], size: Size) -> list[Array]:
        places = jnp.stack(layout.to_centres(*corners), axis=1)
        return [jnp.concatenate([places, tensors[0][:, 4:]], axis=1)]
