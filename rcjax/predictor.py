"""A model that is ready to use, whatever it was loaded from."""

import collections
import dataclasses
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from flax.errors import ScopeParamShapeError
from jaxtyping import Array, Float
from PIL import Image

from rcjax.data.arrays import as_images
from rcjax.data.dataset import UNLABELLED, Dataset
from rcjax.data.files import find_images
from rcjax.data.images import Picture, read_image, to_rgb
from rcjax.data.loader import Batch, Loader, SkippedImages
from rcjax.data.preprocessing import Preprocessing
from rcjax.errors import RcjaxError, choose
from rcjax.geometry import resize
from rcjax.models.network import Features, Network

# A repaired model packs its second looks better in a large batch, and skips the padding.
_BATCH_SIZE, _REPAIRED_BATCH_SIZE = 16, 128

T = TypeVar("T")
OneImage = str | os.PathLike[str] | np.ndarray | Array | Image.Image
Images = OneImage | Iterable[OneImage]


class Output(NamedTuple):
    """What a model makes of a batch."""

    logits: Float[Array, "batch classes"]
    embedding: Float[Array, "batch dimensions"]
    features: Features


# A pure function of the variables and of NHWC pixels from 0 to 255, already cropped. Rows
# filled with PADDING may be skipped.
PADDING = -1.0
Apply = Callable[[Any, Array], Output]


def network_apply(network: Network, preprocessing: Preprocessing) -> Apply:
    """A network at inference."""

    def apply(variables: Any, pixels: Array) -> Output:
        logits, features = run_network(network, variables, preprocessing.normalise(pixels))
        return to_output(network, logits, features)

    return apply


def to_output(network: Network, logits: Array, features: Features) -> Output:
    embedding = features[network.embedding_layer].astype(jnp.float32)
    return Output(logits, embedding.mean(axis=range(1, embedding.ndim - 1)), features)


def run_network(network: Network, variables: Any, x: Array, **span: str) -> tuple[Array, Features]:
    """`network.apply` at inference, with its result's type."""
    return network.apply(variables, x, **span)  # type: ignore[arg-type, return-value]


@dataclasses.dataclass(frozen=True, eq=False)
class Predictor:
    """A model with its preprocessing and its class names. Get one from `rcjax.load`.

    Its methods take a file, a folder (searched recursively, in sorted order), a picture
    of any size, a stack of pictures, or a list of these. A picture is a PIL image or an array,
    [height, width] or [height, width, 1 or 3], from 0 to 255 or of floats from 0 to 1.

    Attributes:
      classes: the name of each column of `predict`.
      fingerprint: equal for models whose embeddings can be compared, such as a host and its repair.
      changes: what a repaired model can find, starting with "none". Other models have none.
      report: a repaired model's results on the photos that it held out.
    """

    classes: tuple[str, ...]
    preprocessing: Preprocessing = dataclasses.field(repr=False)
    apply: Apply = dataclasses.field(repr=False)
    variables: Any = dataclasses.field(repr=False)
    fingerprint: str = dataclasses.field(default="", repr=False)
    changes: tuple[str, ...] = ()
    report: dict[str, Any] = dataclasses.field(default_factory=dict, repr=False)
    host: Any = dataclasses.field(default=None, repr=False)  # The `Host`, if it is only that.

    def predict(self, images: Images) -> Float[np.ndarray, "images classes"]:
        """The probability of each class, one row per image."""
        return self._collect(images, "probabilities")

    def embed(self, images: Images) -> Float[np.ndarray, "images dimensions"]:
        """The model's pooled features, one row per image."""
        return self._collect(images, "embedding")

    def features(self, images: Images, layer: str) -> np.ndarray:
        """A layer's output, such as a ResNet's "stage4", one row per image.

        From its lens's layer on, a repaired model's maps are those of the clean, upright picture.
        """
        return self._collect(images, "features", layer)

    def detect(self, images: Images) -> list[str]:
        """The change that a repaired model finds in each image: one of its `changes`."""
        if not self.changes:
            raise RcjaxError("Only a repaired model detects changes. Get one from rcjax.repair.")
        return [self.changes[index] for index in self._collect(images, "change")]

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

        return dataclasses.replace(self, apply=apply, host=None)

    def _collect(self, images: Images, name: str, layer: str | None = None) -> np.ndarray:
        rows = stream(self, as_dataset(images, exif=self.preprocessing.exif), _Unforgiving(), layer)
        return np.stack([row[name].copy() for _, row in rows])

    @functools.cached_property
    def _compile(self) -> Callable[[Batch, str | None], Callable[[Batch], dict[str, Array]]]:
        """Apart from running, so that the caller's JAX settings hold on whichever thread runs."""

        @functools.partial(jax.jit, static_argnums=2)
        def run(variables: Any, batch: Batch, layer: str | None) -> dict[str, Array]:
            pixels = self.preprocessing.centre_crop(batch.image).astype(jnp.float32)
            pixels = jnp.where(batch.mask[:, None, None, None], pixels, PADDING)
            logits, embedding, features = self.apply(variables, pixels)
            if layer is not None:
                return {"features": choose(features, layer, "layer")}
            found = {"change": features["change"]} if self.changes else {}
            return {"probabilities": jax.nn.softmax(logits), "embedding": embedding, **found}

        variables = jax.device_put(self.variables)
        return lambda batch, layer: functools.partial(
            run.lower(variables, batch, layer).compile(), variables
        )


def predict_files(
    predictor: Predictor, paths: list[str], skipped: SkippedImages
) -> Iterator[tuple[str, dict[str, np.ndarray]]]:
    """Streams each readable file's "probabilities", "embedding" and, after a repair, "change".

    The other files go to `skipped`.
    """
    index = None
    for index, row in stream(predictor, _dataset(paths, predictor.preprocessing.exif), skipped):
        yield paths[index], row
    if index is None:
        raise RcjaxError("None of the images can be read, so there are no results.")


def as_dataset(images: Images, *, exif: bool) -> Dataset:
    return _dataset(list(flatten_images(images)), exif)


def _dataset(items: Sequence[str | Picture], exif: bool) -> Dataset:
    def read(index: int) -> tuple[Picture, int]:
        item = items[index]
        return read_image(item, exif=exif) if isinstance(item, str) else item, UNLABELLED

    paths = [item for item in items if isinstance(item, str)]
    return Dataset(len(items), read, paths=paths if len(paths) == len(items) else None)


class _Unforgiving(SkippedImages):
    """Leaving a row out of an array would shift all the later ones."""

    def add(self, error: RcjaxError) -> None:
        raise error


def stream(
    predictor: Predictor, dataset: Dataset, skipped: SkippedImages, layer: str | None = None
) -> Iterator[tuple[int, dict[str, np.ndarray]]]:
    """Each readable example's index and outputs."""
    if not dataset.size:
        raise RcjaxError("No images were given.")
    size = _REPAIRED_BATCH_SIZE if predictor.changes else _BATCH_SIZE
    loader = Loader(dataset, predictor.preprocessing, size, skipped)
    run = predictor._compile(loader.blank_batch(), layer)
    for batch, outputs in _two_at_once(lambda b: (b, jax.device_get(run(b))), loader.in_order()):
        for row in np.flatnonzero(batch.mask):
            yield int(batch.index[row]), {name: value[row] for name, value in outputs.items()}


def _two_at_once(function: Callable[[Batch], T], batches: Iterable[Batch]) -> Iterator[T]:
    """Like `map`. One batch at a time leaves a quarter of two CPU cores idle."""
    pending: collections.deque[Future[T]] = collections.deque()
    with ThreadPoolExecutor(2) as threads:
        for batch in batches:
            pending.append(threads.submit(function, batch))
            if len(pending) > 2:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def flatten_images(images: Images) -> Iterator[str | Picture]:
    """Each image that a user gave, as a file's path or a picture."""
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
            yield from flatten_images(image)
