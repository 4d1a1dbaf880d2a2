"""The commands that an audit advises, quoted for a shell and ready to run."""

import os
import re
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path

from rcjax.changes.turns import TURNS
from rcjax.core.counts import MIN_REPAIR_PHOTOS
from rcjax.core.paths import is_remote
from rcjax.data.sources import SAMPLE, has_namesake
from rcjax.evaluation.examples import Examples
from rcjax.evaluation.pairs import PAIRED

_PER_CLASS = 5  # The fewest photos, on average, that are worth fine-tuning on.


class Commands:
    """Writes them for one audit, whose data is called `data`, unless it was given in memory."""

    def __init__(
        self, data: str | None, pairs: Sequence[str], examples: Examples, report: Path | None
    ) -> None:
        self.data, self.pairs, self._examples = data, pairs, examples
        self._folder = _beside(report)
        self._outputs: dict[tuple[str, str], Path] = {}

    @property
    def photos(self) -> str | None:
        """The data, if a repair would find enough to learn from in it, or in its training split."""
        examples = self._examples
        count = examples.source.train.size - len(examples.skipped.names()) * self.photos_are_audited
        if count < MIN_REPAIR_PHOTOS:
            return None
        # `repair` would take a folder of that name.
        return str(SAMPLE) if self.data == "sample" and has_namesake() else self.data

    @property
    def photos_are_audited(self) -> bool:
        return not self._examples.training

    @property
    def can_finetune(self) -> bool:
        classes, training = self._examples.classes, self._examples.training
        size = (training or self._examples.dataset(True)).size
        return bool(self.data) and len(classes) > 1 and size >= _PER_CLASS * len(classes)

    def shows(self, change: str) -> bool:
        """Whether the audit's pairs show it."""
        return bool(self.pairs) and change.rpartition("+")[2] == PAIRED

    def repair(self, model: str, host: str, against: list[str], effort: str) -> str:
        words, others = [_argument(host)], [name for name in against if name != PAIRED]
        has_pairs = any(map(self.shows, against))
        words += [_argument(self.photos)] if self.photos and not has_pairs else []
        words += ["--against", change_list(others)] * bool(others)
        words += ["--pairs", *map(_argument, self.pairs)] * has_pairs
        words += ["--effort", effort] * (effort != "normal")
        return shlex.join(["rcjax", "repair", *words, "--out", self._new(model, host, "repaired")])

    def finetune(self, model: str, host: str) -> str:
        flags = {
            "config": "rccnn:finetune",
            "config.model.pretrained": host,
            "config.data.source": self.data,
            "workdir": self._new(model, host, "tuned"),
        }
        return shlex.join(["rcjax", "train", *(f"--{k}={v}" for k, v in flags.items())])

    def _new(self, model: str, host: str, kind: str) -> str:
        """A folder that doesn't exist, and that is the same each time that it is asked for."""
        if (model, kind) not in self._outputs:
            stem = re.sub(r"\W+", "-", Path(host).name.split(".")[0]).strip("-")[:40] or "model"
            path, number = self._folder / f"{stem}-{kind}", 1
            while os.path.lexists(path) or path in self._outputs.values():
                path = self._folder / f"{stem}-{kind}-{(number := number + 1)}"
            self._outputs[model, kind] = path
        return _argument(str(self._outputs[model, kind]))


def change_list(names: Iterable[str]) -> str:
    """The value of --against, in which the three quarter turns are one word.

    >>> change_list(["rot90+blur", "rot180+blur", "rot270+blur", "rot180", "jpeg"])
    'quarter-turns+blur,rot180,jpeg'
    """
    names = list(names)

    def word(name: str) -> str:
        turn, *rest = name.partition("+")
        has_all = turn in TURNS and all("".join([x, *rest]) in names for x in TURNS[1:])
        return "".join(["quarter-turns", *rest]) if has_all else name

    return ",".join(dict.fromkeys(map(word, names)))


def _beside(report: Path | None) -> Path:
    if report is None or is_remote(report):
        return Path()
    is_closed = report.parent.exists() and not os.access(report.parent, os.W_OK)
    return report if is_closed else report.parent


def _argument(path: str) -> str:
    return f"./{path}" if path.startswith("-") else path
