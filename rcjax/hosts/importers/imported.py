"""What an importer returns, and how that is put to the user."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rcjax.core.terminal import printable
from rcjax.hosts.classes import Numbers, imagenet_classes
from rcjax.hosts.host import Host
from rcjax.hosts.importers.conventions import numbers
from rcjax.hosts.importers.settings import Origin
from rcjax.hosts.tasks import RAW

_WORDS = {
    "given": "as given",
    "stated": "from the model",
    "usual": "by default",
    "measured": "from the photos",
}
_FLAGS = {
    "crop": "--resize (or --squash or --letterbox)",
    "filter": "--interpolation",
    "output": "--task",
}


class Imported(NamedTuple):
    """A host, and where its settings came from.

    Attributes:
      origins: who chose each setting, by its row in `table`.
      notes: a sentence on each other choice that the user should know of.
      check: a sentence on how it was compared with its source, or why it wasn't.
      revision: the commit that it came from, if that was on the hub.
    """

    host: Host
    origins: Mapping[str, Origin] = {}
    notes: Sequence[str] = ()
    check: str = ""
    revision: str | None = None

    def defaults(self) -> list[str]:
        """Names the settings that nothing stated."""
        return [key for key, origin in self.origins.items() if origin == "usual"]

    def table(self) -> str:
        values, titles = self._values(), {"classes": "tensors"} if self.host.task is RAW else {}
        return "\n".join(
            f"  {titles.get(key, key):<9}{_WORDS[origin]:<17}{values[key]}"
            for key, origin in self.origins.items()
        )

    def advice(self) -> list[str]:
        """Returns the notes, and a sentence on how to change the defaults."""
        flags = " or ".join(_FLAGS.get(key, f"--{key}") for key in self.defaults())
        change = f"If a default differs from your training code, give `rcjax import` {flags}."
        return [*self.notes, change] if flags else list(self.notes)

    def _values(self) -> dict[str, str]:
        fit = self.host.preprocessing
        size, scaled = fit.fitted_size, f"scaled to {fit.scaled_size} px"
        if fit.squash or size.is_square:
            scaled = f"{'both sides' if fit.squash else 'the short side'} {scaled}"
        else:
            scaled = f"scaled to cover {fit.scaled_size} px"
        kept = "" if fit.squash and fit.scaled_size == size else f", then the central {size} px"
        crop = f"{scaled} ({fit.interpolation}){kept}"
        if fit.letterbox is not None:
            where = "on both sides" if fit.pads_evenly else "below or to the right"
            crop = f"scaled to fit ({fit.interpolation}), and padded with {fit.letterbox} {where}"
        is_raw = set(fit.std) == {1} and not any(fit.mean)
        mean, std = (numbers(round(x / 255, 9) for x in values) for values in (fit.mean, fit.std))
        colours = "grey" if fit.channels == 1 else "BGR" if fit.bgr else "RGB"
        return {
            "size": f"{size} px, {colours}",
            "crop": crop,
            "filter": fit.interpolation,
            "mean": mean,
            "std": std + " (it takes the pixels from 0 to 255 as they are)" * is_raw,
            "classes": _described(self.host.classes),
            "output": self.host.task.description,
        }


def _described(classes: tuple[str, ...]) -> str:
    if not classes:
        return "none, so it only embeds"
    if isinstance(classes, Numbers):
        return f"{len(classes):,}, without names, so they are numbered from 0"
    names = textwrap.shorten(", ".join(map(printable, classes[:20])), 60, placeholder=" ...")
    return f"{len(classes):,}: " + ("ImageNet's" if classes == imagenet_classes() else names)
