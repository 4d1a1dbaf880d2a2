"""A model that is ready to use, whatever it was loaded from."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from flax.errors import ScopeParamShapeError
from jaxtyping import Array, Float, Int

from rcjax.core import parallel
from rcjax.core.counts import MAX_SIDE, as_count
from rcjax.core.errors import RcjaxError, choose
from rcjax.core.geometry import resize
from rcjax.core.paths import PathLike
from rcjax.core.sizes import Size
from rcjax.core.trees import by_chunks
from rcjax.data.batching import batch_size, in_batches, piece_size
from rcjax.data.dataset import Dataset
from rcjax.data.inputs import Images, Item, dataset_of, list_images
from rcjax.data.preprocessing import Preprocessing
from rcjax.data.regions.boxes import MIN_SCORE
from rcjax.data.sharing import merged, own_places
from rcjax.data.streaming import SkippedImages, readable
from rcjax.hosts.fingerprints import Identity, digest_of, identity_of
from rcjax.hosts.host import Host, Output, answer
from rcjax.hosts.spatial.task import SpatialTask
from rcjax.hosts.tasks import CLASSES, Task
from rcjax.models.finite import check_outputs

T = TypeVar("T")

# A pure function of the variables and of NHWC pixels from 0 to 255, already cropped. That of a
# repaired model also takes a mask, and skips some of its work on the rows where that is false.
Apply = Callable[..., Output]

ToPixels = Callable[[Preprocessing, Any], Array]  # Makes a batch the model's input.
Keep = Callable[[Output], Any]  # Picks what is needed, before it leaves the accelerator.


@dataclasses.dataclass(frozen=True, eq=False)
class Predictor:
    """A model with its preprocessing and its class names. Get one from `rcjax.load`.

    Its methods take a file, a folder (searched recursively, in sorted order), a picture of any
    size, a stack of pictures, or a list of these. A file may be a path, open, or its bytes. A
    picture is a PIL image or an array, [height, width] or [height, width, 1 or 3], from 0 to 255
    or of floats from 0 to 1.

    Attributes:
      classes: the name of each column of `predict`.
      task: what those columns mean. Its `name` is "classes", "labels", "values", "embedding",
        "boxes", "masks" or "raw". For the last, `classes` name the outputs that `predict` joins.
      changes: what a repaired model can find, starting with "none". Other models have none.
      report: a repaired model's results on the photos that it held out. What `import_model`
        returns has the "summary" that the command prints, and the settings that nothing stated,
        as "guessed".
      host: the trained network inside it.
      identity: what its fingerprint is made from.
      has_lenses: whether it is a repair, or a run of the paper's lenses.
      finds_angles: whether `angles` and `angle_confidences` work.
      resized_to: the size that `at_size` gave it.
      rebuilt: makes a repair again, round another form of its host, and static if that is asked.
    """

    classes: tuple[str, ...]
    preprocessing: Preprocessing = dataclasses.field(repr=False)
    apply: Apply = dataclasses.field(repr=False)
    variables: Any = dataclasses.field(repr=False)
    task: Task = CLASSES
    changes: tuple[str, ...] = ()
    report: dict[str, Any] = dataclasses.field(default_factory=dict, repr=False)
    host: Host | None = dataclasses.field(default=None, repr=False)
    identity: Identity | None = dataclasses.field(default=None, repr=False)
    has_lenses: bool = dataclasses.field(default=False, repr=False)
    finds_angles: bool = dataclasses.field(default=False, repr=False)
    resized_to: Size | None = dataclasses.field(default=None, repr=False)
    rebuilt: "Callable[[Host, bool], Predictor] | None" = dataclasses.field(
        default=None, repr=False
    )

    @property
    def fingerprint(self) -> str:
        """A digest of the graph, weights, preprocessing and task. A repair has its host's."""
        return next(iter(known_as(self)), "")

    def predict(self, images: Images, *, min_score: float = MIN_SCORE) -> Any:
        """Gives the model's answer for each image.

        Args:
          images: one image or several, in any of the forms that `Predictor` lists.
          min_score: a detector's boxes that score less are left out.

        Returns:
          A number for each of `classes`, [images, classes]: a classifier's probabilities, each
          label's own score, or the values as the model gives them. One image gives one row.
          A segmenter gives a list, with the class of each pixel of each image, [height, width]. A
          detector gives a list too. Each item has the `corners` of an image's boxes in its own
          pixels, [boxes, 4], and their `scores` and `classes`, [boxes].
        """
        check_classifies(self)
        if isinstance(self.task, SpatialTask):
            dataset = dataset_of(list_images(images, self.preprocessing), self.preprocessing.exif)
            rows = (row for _, row in stream(self, dataset, _Unforgiving()))
            return [x["regions"].confident(min_score).in_pixels(x["size"]) for x in rows]
        return self._collect(images, "scores")

    def embed(self, images: Images) -> Float[np.ndarray, "images dimensions"]:
        """Describes each image by one vector. Similar pictures get similar vectors.

        Args:
          images: one image or several, in any of the forms that `Predictor` lists.

        Returns:
          The model's pooled features, [images, dimensions].
        """
        return self._collect(images, "embedding")

    def features(self, images: Images, layer: str) -> np.ndarray:
        """Gives the output of one of the model's inner layers.

        A repaired model's maps stand for those of the clean, upright picture.

        Args:
          images: one image or several, in any of the forms that `Predictor` lists.
          layer: its name, such as a ResNet's "stage4". The error for a wrong one lists them all.

        Returns:
          One row per image. For a feature map, that makes [images, height, width, channels].
        """
        return self._collect(images, "features", layer)

    def detect(self, images: Images) -> list[str]:
        """Says which change a repaired model finds in each image.

        Args:
          images: one image or several, in any of the forms that `Predictor` lists.

        Returns:
          One of `changes` for each image. That of a clean image is "none".
        """
        if not self.changes:
            raise RcjaxError("Only a repaired model detects changes. Get one from rcjax.repair.")
        return [self.changes[index] for index in self._collect(images, "change")]

    def angles(self, images: Images) -> Int[np.ndarray, "images"]:
        """Says how each image is turned. It needs a repair against quarter-turns or rotation.

        Args:
          images: one image or several, in any of the forms that `Predictor` lists.

        Returns:
          Whole degrees counter-clockwise, from 0 to 359, [images].
        """
        self._check_finds_angles()
        return self._collect(images, "angle")

    def angle_confidences(self, images: Images) -> Float[np.ndarray, "images"]:
        """Says how sure the model is of each of `angles`.

        Args:
          images: one image or several, in any of the forms that `Predictor` lists.

        Returns:
          The probability that each angle is right, [images].
        """
        self._check_finds_angles()
        return self._collect(images, "angle_confidence")

    def at_size(self, side: int) -> "Predictor":
        """Feeds the model pictures of another size. Smaller ones are quicker and less accurate.

        A model with scaling lenses uses the nearest one. Only rcjax's own ResNets and ViTs take
        more than one size.

        Args:
          side: the input's shorter side in pixels, up to 8,192.

        Returns:
          A new predictor with the same weights.
        """
        side = as_count(side, "The size in pixels", high=MAX_SIDE)
        own = self.preprocessing.input_size
        size = Size(*(round(length * side / min(own)) for length in own))

        def apply(variables: Any, pixels: Array, *mask: Array) -> Output:
            try:
                return self.apply(variables, resize(pixels, size), *mask)
            except ScopeParamShapeError as error:
                raise RcjaxError(f"This model takes only {own} px input.") from error

        identity = self.identity
        if identity and size != own and not self.has_lenses:
            resized = tuple(digest_of(network, side) for network in identity.networks)
            identity = identity._replace(networks=resized)
        largest = max(size, self.resized_to or size)
        return dataclasses.replace(self, apply=apply, identity=identity, resized_to=largest)

    def _check_finds_angles(self) -> None:
        if not self.finds_angles:
            raise RcjaxError(
                "Only a model that is repaired against quarter-turns or rotation finds angles."
            )

    def _collect(self, images: Images, name: str, layer: str | None = None) -> np.ndarray:
        dataset = dataset_of(list_images(images, self.preprocessing), self.preprocessing.exif)
        rows = stream(self, dataset, _Unforgiving(), layer)
        return np.stack([row[name].copy() for _, row in rows])

    @functools.cached_property
    def _program(self) -> Callable[[ToPixels, Keep], Any]:
        """Its compiled functions are kept as long as the model is, and no longer."""
        compiles = not self.host or self.host.is_traceable

        @functools.cache
        def program(to_pixels: ToPixels, keep: Keep) -> Any:
            prepare: Any = functools.partial(to_pixels, self.preprocessing)
            prepare = prepare if compiles else jax.jit(prepare)

            def run(variables: Any, batch: Any, mask: Array) -> Any:
                pixels = prepare(batch)
                if self.changes:
                    return keep(self.apply(variables, pixels, mask))
                if self.host and self.apply == self.host.apply:
                    return keep(answer(self.host, variables, pixels, in_pieces=True))
                piece = piece_size(len(mask), Size(*pixels.shape[1:3])) if compiles else len(mask)
                return by_chunks(lambda some: keep(self.apply(variables, some)), pixels, piece)

            return jax.jit(run) if compiles else run

        return program

    @functools.cached_property
    def _on_device(self) -> Any:
        return jax.device_put(self.variables)


Model = PathLike | Predictor  # As the public functions take one.


def predictor_of(host: Host) -> Predictor:
    parts = host.classes, host.preprocessing, host.apply, host.variables
    return Predictor(*parts, host.task, host=host, identity=identity_of(host))


def known_as(model: Predictor) -> list[str]:
    """Its fingerprint, and then the others by which a stored file may know it."""
    return model.identity.fingerprints(model.preprocessing, model.task) if model.identity else []


def check_classifies(model: Predictor) -> None:
    if not model.classes:
        raise RcjaxError(
            "This model has no classifier, and so no classes to predict. It gives only "
            "embeddings: use embed or search. If they are scores or values, import it with --task."
        )


def predict_files(
    predictor: Predictor, paths: Sequence[Item], skipped: SkippedImages, *, shared: bool = False
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Streams each readable file's "scores", "logits", "embedding" and findings.

    Those are "change", "angle" and "angle_confidence", and are None unless the model is repaired.
    The other files go to `skipped`. A picture without a path is named by its place: "image 0".
    If the processes of a job have `shared` the files, each runs some and gets the rows of all.
    """
    index, dataset = None, dataset_of(paths, predictor.preprocessing.exif)
    for index, row in stream(predictor, dataset, skipped, shared=shared):
        yield path if isinstance(path := paths[index], str) else f"image {index}", row
    if index is None:
        raise RcjaxError("None of the images can be read, so there are no results.")


class _Unforgiving(SkippedImages):
    """Leaving a row out of an array would shift all the later ones."""

    def add(self, error: RcjaxError) -> None:
        raise error


def stream(
    model: Predictor,
    dataset: Dataset,
    skipped: SkippedImages,
    layer: str | None = None,
    *,
    shared: bool = False,
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each readable example's index and outputs, with the "size" that it was decoded at."""
    if not dataset.size:
        raise RcjaxError("No images were given.")
    shared = shared and parallel.process_count() > 1
    places = own_places(dataset.paths or (), model.fingerprint) if shared else range(dataset.size)
    fit, has_regions = model.preprocessing, isinstance(model.task, SpatialTask) and layer is None
    photos = dataset if has_regions else dataset.for_scale(fit.scale)

    def read(index: int) -> tuple[tuple[int, list[int]], np.ndarray]:
        photo = photos.read(index)[0]
        return (index, list(photo.shape[:2])), fit.fit(photo)

    answers = answers_for(model, (each for _, each in readable(places, read, skipped)), layer)
    rows: Iterator[Any] = ((index, row | {"size": size}) for (index, size), row in answers)
    rows = merged(rows, dataset.size, skipped) if shared else rows
    return ((index, _with_regions(model, row)) for index, row in rows) if has_regions else rows


def _with_regions(model: Predictor, row: dict[str, Any]) -> dict[str, Any]:
    """Adds the "regions" that are found in the photo."""
    assert isinstance(model.task, SpatialTask)
    size = Size(*row["size"])
    back = np.linalg.inv(model.preprocessing.placement(size))
    return row | {"size": size, "regions": model.task.regions(row["scores"]).moved(back, size)}


def answers_for(
    model: Predictor, pictures: Iterable[tuple[T, np.ndarray]], layer: str | None = None
) -> Iterator[tuple[T, dict[str, np.ndarray]]]:
    """The outputs for pictures that are already fitted to the model, each with its key."""
    keep = _answers(model.task) if layer is None else _layer(layer)
    for key, row in outputs_for(model, pictures, Preprocessing.centre_crop, keep):
        # A logit of minus infinity only rules its class out.
        check_outputs(row | {"logits": None}, model.variables)
        yield key, row


def outputs_for(
    model: Predictor, examples: Iterable[tuple[T, Any]], to_pixels: ToPixels, keep: Keep
) -> Iterator[tuple[T, Any]]:
    """Runs a model by `in_batches`."""
    size = min(map(batch_size, (model.preprocessing.fitted_size, model.resized_to or Size(1, 1))))
    return in_batches(model._program(to_pixels, keep), [model._on_device], examples, size)


@functools.cache
def _answers(task: Task) -> Keep:
    return lambda output: {
        "scores": output.predictions(task),
        "logits": output.logits,
        "embedding": output.embedding,
        "change": output.findings.change,
        "angle": output.findings.angle,
        "angle_confidence": output.findings.confidence,
    }


@functools.cache
def _layer(name: str) -> Keep:
    return lambda output: {"features": choose(output.features, name, "layer")}
