"""Settles how a model is fed and what its classes are, and remembers which of that is a guess."""

import collections
import statistics
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypedDict

from rcjax.core.errors import RcjaxError
from rcjax.data.preprocessing import Preprocessing
from rcjax.hosts.classes import name_logits

Origin = Literal["given", "stated", "guessed"]  # By the user, by the model's files, or by us.
Filter = Literal["nearest", "bilinear", "bicubic", "box", "hamming", "lanczos"]


class Setup(TypedDict, total=False):
    """As much as one party knows. `resize` is `Preprocessing.short_side`, and its like follow.

    The `mean` and `std` are on the scale of 0 to 1.
    """

    size: int
    resize: int
    squash: bool
    interpolation: Filter
    round_margin: bool
    mean: Sequence[float]
    std: Sequence[float]
    classes: Sequence[str]


class Settled(NamedTuple):
    preprocessing: Preprocessing
    classes: tuple[str, ...]
    origins: dict[str, Origin]


IMAGENET = Setup(size=224, resize=256, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))
_LAST_RESORT = Setup(
    size=224,
    interpolation="bilinear",
    round_margin=True,
    mean=IMAGENET["mean"],
    std=IMAGENET["std"],
)


class Parties(NamedTuple):
    """What each party says. The first that says anything of a setting decides it."""

    given: Setup
    stated: Setup
    guessed: Setup

    @property
    def size(self) -> int:
        return self._lookup("size")[0]

    def settle(self, channels: int, logits: int) -> Settled:
        if channels not in (1, 3):
            raise RcjaxError(f"it takes {channels} channels, and rcjax's pictures have 1 or 3")
        if "classes" in self.given and not logits:
            raise RcjaxError("it has no classifier, so it takes no --classes")
        origins = {"size": self._lookup("size")[1]}
        resize, origins["crop"] = self._resize()
        interpolation, origin = self._lookup("interpolation")
        # Bilinear is what --resize means, as in torchvision. Another filter may be a guess.
        if origin == "guessed" != origins["crop"] and interpolation != "bilinear":
            origins["filter"] = origin
        scale = []
        for key in ("mean", "std"):
            values, origins[key] = self._per_channel(key, channels)
            scale.append(tuple(255.0 * value for value in values))
        names, origins["classes"] = self._lookup("classes") if logits else (None, "stated")
        if origins["classes"] == "guessed" and len(names or ()) != logits:
            names = None
        preprocessing = Preprocessing(
            *(self.size, self.size, scale[0], scale[1]),
            short_side=resize,
            interpolation=interpolation,
            round_margin=self._lookup("round_margin")[0],
            squash=bool(self._lookup("squash")[0]),
        )
        return Settled(preprocessing, name_logits(logits, names), origins)

    def _lookup(self, key: str) -> tuple[Any, Origin]:
        parties: dict[Any, Any] = self._asdict()
        found = ((party[key], origin) for origin, party in parties.items() if key in party)
        return next(found, (_LAST_RESORT.get(key), "guessed"))

    def _resize(self) -> tuple[int, Origin]:
        resize, origin = self._lookup("resize")
        if origin == "given":
            if resize < self.size:
                raise RcjaxError(f"--resize can't be less than its size, {self.size}")
            return resize, origin
        if self.given.get("squash") or resize is None:
            return self.size, "given" if "squash" in self.given else "guessed"
        usual = collections.ChainMap[str, Any](dict(self.stated), dict(self.guessed)).get("size")
        if usual == self.size:
            return resize, origin
        # A crop that the model's files state keeps its share of the picture. A guess is dropped.
        return self.size * resize // usual if origin == "stated" else self.size, "guessed"

    def _per_channel(self, key: str, channels: int) -> tuple[Sequence[float], Origin]:
        values, origin = self._lookup(key)
        if len(values) in (1, channels) or len(set(values)) == 1:
            return (list(values) * channels)[:channels], origin
        if origin == "given" or len(values) != 3:
            raise RcjaxError(
                f"its {key} has {len(values)} values, but its pictures' channels number {channels}"
            )
        return [statistics.fmean(values)], "guessed"
