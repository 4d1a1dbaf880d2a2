"""A model that is ready to use, whatever it was loaded from."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from flax.errors import ScopeParamShapeError
from jaxtyping import Array, Float

from rcjax.core.counts import MAX_SIDE, as_count
from rcjax.core.errors import RcjaxError, choose
from rcjax.core.geometry import resize
from rcjax.data.dataset import Dataset
from rcjax.data.inputs import Images, Item, dataset_of, list_images
from rcjax.data.inputs import as_dataset as as_dataset
from rcjax.data.loader import Batch, Loader, SkippedImages
from rcjax.data.preprocessing import Preprocessing
from rcjax.models.finite import check_outputs
from rcjax.models.network import Features, Network

# A repaired model packs its second looks better in a large batch, and skips the padding.
_BATCH_SIZE, _REPAIRED_BATCH_SIZE = 16, 128
_MAX_BATCH_PIXELS = 2**24

T = TypeVar("T")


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

    Its methods take a file, a folder (searched recursively, in sorted order), a picture of any
    size, a stack of pictures, or a list of these. A file may be a path, open, or its bytes. A
    picture is a PIL image or an array, [height, width] or [height, width, 1 or 3], from 0 to 255
    or of floats from 0 to 1.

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
    _side: int = dataclasses.field(default=0, repr=False)  # From `at_size`.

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
        ResNet takes more than one size. The limit is 8,192.
        """
        side = as_count(side, "The size in pixels", high=MAX_SIDE)

        def apply(variables: Any, pixels: Array) -> Output:
            try:
                return self.apply(variables, resize(pixels, side))
            except ScopeParamShapeError as error:
                raise RcjaxError(f"This model takes only {pixels.shape[1]} px input.") from error

        return dataclasses.replace(self, apply=apply, host=None, _side=max(side, self._side))

    def _collect(self, images: Images, name: str, layer: str | None = None) -> np.ndarray:
        dataset = dataset_of(list_images(images, self.preprocessing), self.preprocessing.exif)
        rows = stream(self, dataset, _Unforgiving(), layer)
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
    predictor: Predictor, paths: Sequence[Item], skipped: SkippedImages
) -> Iterator[tuple[str, dict[str, np.ndarray]]]:
    """Streams each readable file's "probabilities", "embedding" and, after a repair, "change".

    The other files go to `skipped`. A picture without a path is named by its place: "image 0".
    """
    index = None
    for index, row in stream(predictor, dataset_of(paths, predictor.preprocessing.exif), skipped):
        yield path if isinstance(path := paths[index], str) else f"image {index}", row
    if index is None:
        raise RcjaxError("None of the images can be read, so there are no results.")


def batch_size(predictor: Predictor, usual: int) -> int:
    """Fewer of very large pictures, whose feature maps would not fit in memory."""
    side = max(predictor.preprocessing.size, predictor._side)
    return max(1, min(usual, _MAX_BATCH_PIXELS // side**2))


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
    size = batch_size(predictor, _REPAIRED_BATCH_SIZE if predictor.changes else _BATCH_SIZE)
    loader = Loader(dataset, predictor.preprocessing, size, skipped)
    run = predictor._compile(loader.blank_batch(), layer)
    for batch, outputs in _two_at_once(lambda b: (b, jax.device_get(run(b))), loader.in_order()):
        check_outputs([value[batch.mask] for value in outputs.values()], predictor.variables)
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
