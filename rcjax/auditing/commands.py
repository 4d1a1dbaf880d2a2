"""The commands that an audit advises, quoted for a shell and ready to run."""

import dataclasses
import itertools
import os
import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from rcjax.changes.change import Change
from rcjax.changes.turns import QUARTER_TURNS
from rcjax.core.counts import MIN_REPAIR_PHOTOS
from rcjax.core.paths import is_remote
from rcjax.data.sources import SAMPLE, has_sample_folder
from rcjax.evaluation.eval_set import EvalSet
from rcjax.evaluation.pairs import PAIRED, is_paired

_MIN_PER_CLASS = 5  # The fewest photos, on average, that are worth fine-tuning on.


@dataclasses.dataclass
class Commands:
    """Writes the commands of one report.

    Attributes:
      source: the name of the `data`, or None if it was given in memory.
      pairs: the names of the two folders of pairs, if there are any.
      report: the report's folder, beside which the commands write.
    """

    data: EvalSet
    source: str | None
    pairs: Sequence[str]
    report: Path | None
    _taken: set[Path] = dataclasses.field(default_factory=set)

    @property
    def trains_on_audited_photos(self) -> bool:
        return not (self.data.source.test or self.data.source.validation)

    @property
    def photos(self) -> str | None:
        """The source, if a repair would find enough to learn from in its training split."""
        broken = len(self.data.skipped.names()) if self.trains_on_audited_photos else 0
        if self.data.source.train.size - broken < MIN_REPAIR_PHOTOS:
            return None
        # `repair` would take a folder of that name.
        return str(SAMPLE) if self.source == "sample" and has_sample_folder() else self.source

    @property
    def can_finetune(self) -> bool:
        classes, photos = len(self.data.classes), self.data.source.train.size
        return bool(self.source) and classes > 1 and photos >= _MIN_PER_CLASS * classes

    def repair(self, host: str, against: Mapping[str, Change], effort: str) -> str:
        words, uses_pairs = [_argument(host)], any(map(is_paired, against.values()))
        if self.photos and not uses_pairs:
            words += [_argument(self.photos)]
        if names := change_list(against):
            words += ["--against", names]
        if uses_pairs:
            words += ["--pairs", *map(_argument, self.pairs)]
        if effort != "normal":
            words += ["--effort", effort]
        return shlex.join(["rcjax", "repair", *words, "--out", self._new_folder(host, "repaired")])

    def repair_like(self, host: str, field: str) -> str:
        words = [_argument(host), _argument(str(self.photos)), "--like", _argument(field)]
        return shlex.join(["rcjax", "repair", *words, "--out", self._new_folder(host, "repaired")])

    def finetune(self, host: str) -> str:
        words = ["rcjax", "train", "--config=rccnn:finetune", f"--config.model.pretrained={host}"]
        workdir = self._new_folder(host, "tuned")
        return shlex.join([*words, f"--config.data.source={self.source}", f"--workdir={workdir}"])

    def _new_folder(self, host: str, kind: str) -> str:
        """Names a folder that doesn't exist, and that no other command has."""
        stem = re.sub(r"\W+", "-", Path(host).name.split(".")[0]).strip("-")[:40] or "model"
        suffixes = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
        paths = (_beside(self.report) / f"{stem}-{kind}{suffix}" for suffix in suffixes)
        path = next(x for x in paths if x not in self._taken and not os.path.lexists(x))
        self._taken.add(path)
        return _argument(str(path))


def change_list(names: Collection[str]) -> str:
    """The value of --against, in which the three quarter turns are one word.

    >>> change_list(["rot90+blur", "rot180+blur", "rot270+blur", "rot180", "jpeg", "paired"])
    'quarter-turns+blur,rot180,jpeg'
    """

    def word(name: str) -> str:
        turn, plus, rest = name.partition("+")
        has_all = turn in QUARTER_TURNS and all(x + plus + rest in names for x in QUARTER_TURNS)
        return f"quarter-turns{plus}{rest}" if has_all else name

    return ",".join(dict.fromkeys(word(name) for name in names if name != PAIRED))


def _beside(report: Path | None) -> Path:
    if report is None or is_remote(report):
        return Path()
    is_read_only = report.parent.exists() and not os.access(report.parent, os.W_OK)
    return report if is_read_only else report.parent


def _argument(path: str) -> str:
    return f"./{path}" if path.startswith("-") else path
