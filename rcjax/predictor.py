"""A model that is ready to use, whatever it was loaded from."""

import dataclasses
import functools
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax.errors import ScopeParamShapeError
from jaxtyping import Array, Float
from PIL import Image

from rcjax.data.arrays import as_images
from rcjax.data.dataset import Dataset
from rcjax.data.files import find_images
from rcjax.data.images import Picture, read_image, to_rgb
from rcjax.data.loader import Batch, Loader, SkippedImages
from rcjax.data.preprocessing import Preprocessing
from rcjax.errors import RcjaxError
from rcjax.geometry import resize
from rcjax.models.network import Features, Network

_BATCH_SIZE = 16

OneImage = str | os.PathLike[str] | np.ndarray | Array | Image.Image
Images = OneImage | Iterable[OneImage]


class Output(NamedTuple):
    """What a model makes of a batch."""

    logits: Float[Array, "batch classes"]
    embedding: Float[Array, "batch dimensions"]
    features: Features


# A pure function of the variables and of NHWC pixels from 0 to 255, already cropped.
Apply = Callable[[Any, Array], Output]


def network_apply(network: Network, preprocessing: Preprocessing) -> Apply:
    """A network at inference."""

    def apply(variables: Any, pixels: Array) -> Output:
        logits, features = run_network(network, variables, preprocessing.normalise(pixels))
        embedding = features[network.embedding_layer].astype(jnp.float32)
        return Output(logits, embedding.mean(axis=range(1, embedding.ndim - 1)), features)

    return apply


def run_network(network: Network, variables: Any, x: Array, **span: str) -> tuple[Array, Features]:
    """`network.apply` at inference, with its result's type."""
    return network.apply(variables, x, **span)  # type: ignore[arg-type, return-value]


@dataclasses.dataclass(frozen=True, eq=False)
class Predictor:
    """A model with its preprocessing and its class names. Get one from `rcjax.load`.

    `predict` and `embed` take a file, a folder (searched recursively, in sorted order), a picture
    of any size, a stack of pictures, or a list of these. A picture is a PIL image or an array,
    [height, width] or [height, width, 1 or 3], from 0 to 255 or of floats from 0 to 1.

    Attributes:
      classes: the name of each column of `predict`.
    """

    classes: tuple[str, ...]
    preprocessing: Preprocessing = dataclasses.field(repr=False)
    apply: Apply = dataclasses.field(repr=False)
    variables: Any = dataclasses.field(repr=False)

    def predict(self, images: Images) -> Float[np.ndarray, "images classes"]:
        """The probability of each class, one row per image."""
        return self._collect(images, "probabilities")

    def embed(self, images: Images) -> Float[np.ndarray, "images dimensions"]:
        """The model's pooled features, one row per image."""
        return self._collect(images, "embedding")

    def at_size(self, side: int) -> "Predictor":
        """The same model, fed pictures of `side` pixels instead of its usual size.

        It is quicker and less accurate. A model with scaling lenses uses the nearest one. Only a
        ResNet takes more than one size.
        """
        if side < 1:
            raise RcjaxError(f"The size must be 1 pixel or more, not {side}.")

        def apply(variables: Any, pixels: Array) -> Output:
            try:
                return self.apply(variables, resize(pixels, side))
            except ScopeParamShapeError as error:
                raise RcjaxError(f"This model takes only {pixels.shape[1]} px input.") from error

        return dataclasses.replace(self, apply=apply)

    def _collect(self, images: Images, name: str) -> np.ndarray:
        rows = _stream(self, list(_flatten(images)), _Unforgiving())
        return np.stack([row[name].copy() for _, row in rows])

    @functools.cached_property
    def _compiled(self) -> Callable[[Batch], dict[str, Array]]:
        @jax.jit
        def run(variables: Any, images: Array) -> dict[str, Array]:
            pixels = self.preprocessing.centre_crop(images).astype(jnp.float32)
            output = self.apply(variables, pixels)
            return {"probabilities": jax.nn.softmax(output.logits), "embedding": output.embedding}

        variables = jax.device_put(self.variables)
        return lambda batch: run(variables, batch.image)


def predict_files(
    predictor: Predictor, paths: list[str], skipped: SkippedImages
) -> Iterator[tuple[str, dict[str, np.ndarray]]]:
    """Streams each readable file's "probabilities" and "embedding"; the others go to `skipped`."""
    for index, row in _stream(predictor, list(paths), skipped):
        yield paths[index], row


class _Unforgiving(SkippedImages):
    """Leaving a row out of an array would shift all the later ones."""

    def add(self, error: RcjaxError) -> None:
        raise error


def _stream(
    predictor: Predictor, items: list[str | Picture], skipped: SkippedImages
) -> Iterator[tuple[int, dict[str, np.ndarray]]]:
    if not items:
        raise RcjaxError("No images were given.")

    def read(index: int) -> tuple[Picture, int]:
        item, exif = items[index], predictor.preprocessing.exif
        return read_image(item, exif=exif) if isinstance(item, str) else item, 0

    loader = Loader(Dataset(len(items), read), predictor.preprocessing, _BATCH_SIZE, skipped)
    for batch in loader.in_order():
        outputs = jax.device_get(predictor._compiled(batch))
        for row in np.flatnonzero(batch.mask):
            yield int(batch.index[row]), {name: value[row] for name, value in outputs.items()}


def _flatten(images: Images) -> Iterator[str | Picture]:
    if isinstance(images, str | os.PathLike):
        yield from find_images([images])
    elif isinstance(images, Image.Image):
        yield to_rgb(images)
    elif isinstance(images, np.ndarray | jax.Array):
        array = np.asarray(images)
        single = array.ndim == 2 or (array.ndim == 3 and array.shape[-1] in (1, 3, 4))
        try:
            yield from as_images(array[None] if single else array)
        except RcjaxError as error:
            raise RcjaxError(f"Can't use the array: {error}.") from error
    else:
        for image in images:
            yield from _flatten(image)
