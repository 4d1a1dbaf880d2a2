"""YOLOv5, v6 and v7: a row for each candidate, with its centre and size in pixels."""

import jax.numpy as jnp
from jaxtyping import Array

from rcjax.core.sizes import Size
from rcjax.hosts.spatial.layouts import layout


class YoloV5(layout.Layout):
    shape = "[candidates, 5 + classes], with centres and sizes in pixels"
    overlap = 0.45

    def class_count(self, shapes: layout.Shapes, size: Size) -> int | None:
        match shapes:
            case [(candidates, columns)] if 5 < columns < candidates:
                return columns - 5
        return None

    def decode(self, tensors: list[Array], size: Size) -> layout.Candidates:
        (rows,) = tensors
        corners = layout.from_centres(*jnp.unstack(rows[..., :4], axis=-1))
        objectness, scores = rows[..., 4], rows[..., 5:]
        return layout.Candidates(corners, objectness * scores.max(-1), scores.argmax(-1))

    def encode(self, tensors: list[Array], corners: list[Array], size: Size) -> list[Array]:
        places = jnp.stack(layout.to_centres(*corners), axis=-1)
        return [jnp.concatenate([places, tensors[0][..., 4:]], axis=-1)]
