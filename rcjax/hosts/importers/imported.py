"""What an importer returns, and how that is put to the user."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rcjax.hosts.classes import default_names
from rcjax.hosts.host import Host
from rcjax.hosts.importers.settling import Origin

_WORDS = {"given": "as given", "stated": "from the model", "guessed": "GUESSED"}


class Imported(NamedTuple):
    """A host, and how far to trust its setup.

    Attributes:
      origins: who chose each setting, by its row in `table`.
      notes: a sentence on each other choice that the user should know of.
      check: a sentence on how it was compared with its source, or why it wasn't.
    """

    host: Host
    origins: Mapping[str, Origin] = {}
    notes: Sequence[str] = ()
    check: str = ""

    def guesses(self) -> list[str]:
        return [key for key, origin in self.origins.items() if origin == "guessed"]

    def table(self) -> str:
        values = self._values()
        return "\n".join(
            f"  {key:<9}{_WORDS[origin]:<16}{values[key]}" for key, origin in self.origins.items()
        )

    def advice(self) -> list[str]:
        """Sentences on what may be wrong, and how to put it right."""
        sentences, guesses = list(self.notes), self.guesses()
        if "classes" in guesses and 10 < len(self.host.classes) != 1000:
            sentences.append(
                "The order of the classes is a guess: they are numbered as the logits come. "
                "Training folders are usually sorted as text (0, 1, 10, 11, 2), so give yours as "
                "--classes."
            )
        named = {"crop": "--resize or --squash", "filter": "--interpolation"}
        named["output"] = "--embedding" if self.host.classes else "--classes"
        if flags := ", ".join(named.get(key, f"--{key}") for key in guesses):
            sentences.append(
                "A wrong guess lowers accuracy and raises no error. Compare each with your "
                f"training code, and correct it with `rcjax import` and {flags}."
            )
        return sentences

    def _values(self) -> dict[str, str]:
        fit, classes = self.host.preprocessing, self.host.classes
        resize, sides = fit.short_side or fit.size, "both sides" if fit.squash else "the short side"
        kept = "" if fit.squash and resize == fit.size else f", then the central {fit.size} px"
        names = textwrap.shorten(", ".join(classes[:20]), 60, placeholder=" ...")
        names = "ImageNet's" if classes == default_names(1000) else names
        raw = " (it takes the pixels from 0 to 255 as they are)" * (
            set(fit.std) == {1} and not any(fit.mean)
        )
        return {
            "size": f"{fit.size} px, {'grey' if fit.channels == 1 else 'RGB'}",
            "crop": f"{sides} scaled to {resize} px ({fit.interpolation}){kept}",
            "filter": fit.interpolation,
            "mean": ",".join(f"{value / 255:.4g}" for value in fit.mean),
            "std": ",".join(f"{value / 255:.4g}" for value in fit.std) + raw,
            "classes": f"{len(classes):,}: {names}" if classes else "none, so it only embeds",
            "output": "a score for each class" if classes else "an embedding",
        }
