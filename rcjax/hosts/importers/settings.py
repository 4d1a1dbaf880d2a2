"""Decides how a model is fed and what its output means, or says which flags would tell."""

import statistics
from collections.abc import Collection, Sequence
from typing import Any, Literal, NamedTuple, Self, TypedDict

from rcjax.core.errors import RcjaxError
from rcjax.core.sizes import Size
from rcjax.data.preprocessing import OPENCV, Preprocessing
from rcjax.hosts.classes import imagenet_classes, name_outputs
from rcjax.hosts.importers.conventions import CONVENTIONS, IMAGENET, YOLOX, Convention
from rcjax.hosts.spatial.task import SpatialTask
from rcjax.hosts.tasks import CLASSES, EMBEDDING, TASKS, Task

# By the user, by the model's files, by custom, or by a trial on labelled photos.
Origin = Literal["given", "stated", "usual", "measured"]
Filter = Literal["nearest", "bilinear", "bicubic", "box", "hamming", "lanczos", "opencv"]

# A model gives wrong answers if one of these is wrong, so they get no default.
REQUIRED = frozenset({"size", "mean", "std", "classes", "task"})


class Settings(TypedDict, total=False):
    """What one source knows of a model. Most keys are those of `Preprocessing`.

    `resize` is its `short_side`. `mean` and `std` are on the scale of 0 to 1. `boxes` names a
    detector's layout.
    """

    size: int | tuple[int, int]
    resize: int
    squash: bool
    interpolation: Filter
    round_margin: bool
    exif: bool
    mean: Sequence[float]
    std: Sequence[float]
    bgr: bool
    letterbox: int | None
    pads_evenly: bool
    classes: Sequence[str]
    task: str
    boxes: str


class Resolved(NamedTuple):
    preprocessing: Preprocessing
    classes: tuple[str, ...]
    task: Task
    origins: dict[str, Origin]


_DEFAULTS = Settings(size=224, interpolation="bilinear", round_margin=True, exif=True)
_DEFAULTS |= Settings(mean=IMAGENET.mean, std=IMAGENET.std, pads_evenly=True)
IMAGENET_SETTINGS = Settings(size=224, resize=256, mean=IMAGENET.mean, std=IMAGENET.std)


class SettingSources(NamedTuple):
    """Settings in order of precedence. The first source that has a key decides it.

    Attributes:
      given: what the user says.
      stated: what the model's files say.
      usual: what other models of its kind have.
      may_guess: the `REQUIRED` settings that the caller will verify in some other way.
    """

    given: Settings
    stated: Settings
    usual: Settings
    may_guess: Collection[str] = ()

    def updated(self, stated: Settings | None = None, usual: Settings | None = None) -> Self:
        """Adds settings that were learned later, and that replace earlier ones."""
        return self._replace(stated=self.stated | (stated or {}), usual=self.usual | (usual or {}))

    @property
    def size(self) -> Size:
        return Size.of(self._lookup("size")[0])

    @property
    def own_size(self) -> Size:
        """The size that the model would have if the user gave none."""
        return self._replace(given=Settings()).size

    @property
    def task(self) -> Task | None:
        """The task, if the user or the files say what it is."""
        name, origin = self._lookup("task")
        return None if origin == "usual" else TASKS[name]

    @property
    def box_layout(self) -> str | None:
        return self._lookup("boxes")[0]

    @property
    def class_count(self) -> int:
        """How many classes are named."""
        return len(self._lookup("classes")[0] or ())

    def with_background(self, maps: int) -> Self:
        """For a segmenter whose background has no map, and may have no name."""

        def completed(source: Settings) -> Settings:
            names = source.get("classes", ())
            return (
                source | Settings(classes=["background", *names]) if len(names) == maps else source
            )

        usual = Settings(classes=["background", "foreground"]) | self.usual
        return self._replace(
            given=completed(self.given), stated=completed(self.stated), usual=usual
        )

    def resolve(self, channels: int, outputs: int = 0) -> Resolved:
        """Decides every setting. `outputs` is the width of the model's head, if it has one."""
        if channels not in (1, 3):
            raise RcjaxError(f"it takes {channels} channels, and rcjax's pictures have 1 or 3")
        if self.given.get("bgr") and channels == 1:
            raise RcjaxError("it takes grey pictures, so it takes no --bgr")
        origins = {"size": self._lookup("size")[1]}
        framing, origins["crop"] = self._framing()
        interpolation, origin = self._lookup("interpolation")
        if origin == "usual" and framing["letterbox"] is not None:
            interpolation = OPENCV  # Nearly all code that pads a picture scales it so.
        # Bilinear is what --resize means, as in torchvision. Another filter deserves a mention.
        if origin == "usual" != origins["crop"] and interpolation != "bilinear":
            origins["filter"] = origin
        mean, origins["mean"] = self._per_channel("mean", channels)
        std, origins["std"] = self._per_channel("std", channels)
        names, origins["classes"] = self._names(outputs)
        task, origins["output"] = self._task(outputs, names)
        classes = name_outputs(task, outputs, names)
        scale = Convention("", mean, std, bool(self._lookup("bgr")[0]) and channels == 3)
        unknown = {key for key in ("size", "mean", "std") if origins[key] == "usual"}
        if unknown := unknown.difference(self.may_guess):
            raise RcjaxError(self._what_to_give(unknown, channels, scale._replace(bgr=False)))
        preprocessing = Preprocessing(
            size=self.size,
            crop=self.size,
            exif=self._lookup("exif")[0],
            interpolation=interpolation,
            round_margin=self._lookup("round_margin")[0],
            pads_evenly=self._lookup("pads_evenly")[0],
            **framing,
            **scale.fields(channels),
        )
        return Resolved(preprocessing, classes, task, origins)

    def _lookup(self, key: str) -> tuple[Any, Origin]:
        sources: dict[Any, Any] = {"given": self.given, "stated": self.stated, "usual": self.usual}
        found = ((source[key], origin) for origin, source in sources.items() if key in source)
        return next(found, (_DEFAULTS.get(key), "usual"))

    def _framing(self) -> tuple[dict[str, Any], Origin]:
        """Chooses between padding, and squashing or cutting. The first source with any decides."""
        level, origin = self._lookup("letterbox")
        earlier = {"given": [], "stated": [self.given], "usual": [self.given, self.stated]}[origin]
        if level is not None and not any("resize" in x or "squash" in x for x in earlier):
            return {"letterbox": level, "short_side": min(self.size)}, origin
        (squash, source), (resize, origin) = self._lookup("squash"), self._resize()
        is_overruled = source == "usual" != origin and isinstance(self.task, SpatialTask)
        return {
            "letterbox": None,
            "short_side": resize,
            "squash": bool(squash) and not is_overruled,
        }, origin

    def _resize(self) -> tuple[int, Origin]:
        (resize, origin), side = self._lookup("resize"), min(self.size)
        if origin == "given":
            if resize < side:
                raise RcjaxError(f"--resize can't be less than its size, {self.size}")
            return resize, origin
        if self.given.get("squash") or resize is None:
            return side, "given" if "squash" in self.given else "usual"
        if (own := self.own_size) == self.size:
            return resize, origin
        # A crop that the model's files state keeps its share of the picture.
        return side * resize // min(own) if origin == "stated" else side, "usual"

    def _per_channel(self, key: str, channels: int) -> tuple[Sequence[float], Origin]:
        values, origin = self._lookup(key)
        if len(values) in (1, channels) or len(set(values)) == 1:
            return values, origin
        if origin == "given" or len(values) != 3:
            raise RcjaxError(
                f"its {key} has {len(values)} values, but its pictures' channels number {channels}"
            )
        return [statistics.fmean(values)], "usual"

    def _names(self, outputs: int) -> tuple[Sequence[str] | None, Origin]:
        if not outputs:
            if "classes" in self.given:
                raise RcjaxError("it has no classifier, so it takes no --classes")
            return None, "stated"
        names, origin = self._lookup("classes")
        if origin != "usual" or len(names or ()) == outputs:
            return names, origin
        is_imagenet = outputs == 1000 and "classes" in self.may_guess
        return imagenet_classes() if is_imagenet else None, origin

    def _task(self, outputs: int, names: Sequence[str] | None) -> tuple[Task, Origin]:
        task, origin = self.task, self._lookup("task")[1]
        if not outputs:
            if origin == "given" and task is not EMBEDDING:
                raise RcjaxError("it has no head, so its only --task is embedding")
            return EMBEDDING, origin if origin == "given" else "stated"
        if task:
            return task, origin
        if outputs == 1 and len(names or ()) != 2 and "task" not in self.may_guess:
            raise RcjaxError(
                "it gives one number, which could be a value such as an age, or the logit of the "
                "second of two classes. Say which, with --task values or --task classes"
            )
        return CLASSES, self._lookup("classes")[1]

    def _what_to_give(self, unknown: set[str], channels: int, usual: Convention) -> str:
        size = f"--size {self.size} " * ("size" in unknown)
        if unknown == {"size"}:
            return (
                f"nothing says what size its pictures are. Import it with its own, as {size[:-1]}"
            )
        rows = {each.flags: each.name for each in CONVENTIONS[channels]}
        if "mean" in self.usual and "mean" in unknown and channels == 3:
            name = rows.get(usual.flags, "That of the original")
            rows = {usual.flags: ""} | rows | {usual.flags: f"{name}; usual for this architecture"}
        if self.box_layout == "yolox":
            rows = {YOLOX.flags: YOLOX.name} | rows
        width = max(map(len, rows))
        trial = f"Or have rcjax try them on labelled photos, with {size}--photos FOLDER"
        return "\n".join(
            [
                f"nothing says how its pixels are scaled{', or what size it takes' * bool(size)}. "
                "Give `rcjax import` the flags that match your training code. The usual ones are:",
                *(f"  {size}{flags:<{width}}  # {name}" for flags, name in rows.items()),
                *[trial] * (not isinstance(self.task, SpatialTask)),
            ]
        )
