"""DETR and YOLOS: logits with a last class for nothing, and centres and sizes from 0 to 1."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from rcjax.core.sizes import Size
from rcjax.hosts.spatial.layouts import layout


class Detr(layout.Layout):
    shape = "logits, [queries, classes + 1], and boxes from 0 to 1, [queries, 4]"
    letterbox, pads_evenly = None, False

    def class_count(self, shapes: layout.Shapes, size: Size) -> int | None:
        match shapes:
            case [(queries, columns), (same, 4)] if queries == same and columns > 1:
                return columns - 1
        return None

    def decode(self, tensors: list[Array], size: Size) -> layout.Candidates:
        logits, places = tensors
        scores = jax.nn.softmax(logits)[..., :-1]
        corners = layout.from_centres(*jnp.unstack(places * _sides(size), axis=-1))
        return layout.Candidates(corners, scores.max(axis=-1), scores.argmax(axis=-1))

    def encode(self, tensors: list[Array], corners: list[Array], size: Size) -> list[Array]:
        return [tensors[0], jnp.stack(layout.to_centres(*corners), axis=-1) / _sides(size)]


def _sides(size: Size) -> Array:
    return jnp.array([[2 * size[::-1]]], jnp.float32)
