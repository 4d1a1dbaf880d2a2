"""From a host and photos to stacks: every choice is made on the photos held out."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np

from rcjax.changes.change import Change
from rcjax.core.progress import progress_bar
from rcjax.core.trees import rows
from rcjax.data.streaming import SkippedImages, readable
from rcjax.hosts.host import Host
from rcjax.repairing.photos import Photos, View
from rcjax.repairing.scores import Score, score
from rcjax.repairing.stacks import advice, sorting
from rcjax.repairing.stacks.building import Built, build_stack
from rcjax.repairing.stacks.passes import Passes
from rcjax.repairing.stacks.pixel_lens import PixelLens
from rcjax.repairing.stacks.reference import Reference, cropped, look_at_clean
from rcjax.repairing.stacks.restoring import Restoring
from rcjax.repairing.turning.proposals import Turns

_TRIAL = 32  # Photos, to see whether a change moves the host.
_WORTH_FITTING, _WORTH_KEEPING = 0.01, 0.9  # A divergence, and the share of it that may be left.
_TOLD_APART = 0.8  # The share of a change's pictures that the sorter should find.


class Fitted(NamedTuple):
    """The stacks that help, and the change that each undoes.

    Attributes:
      choices: for the report, by change.
      unseen: the changes that were given up because the pixels alone don't show them.
    """

    restoring: Restoring | None
    restored: tuple[str, ...]
    choices: dict[str, dict[str, Any]]
    unseen: list[str]


@dataclasses.dataclass(frozen=True)
class _Bench:
    """The photos, and what the host makes of them when they are clean."""

    passes: Passes
    photos: Photos
    clean: Reference
    skipped: SkippedImages

    def show(self, view: View, most: int | None = None) -> tuple[Reference, np.ndarray]:
        """The photos that can be seen in this view: their clean rows, and their changed pixels."""
        indices = self.clean.indices.tolist()
        indices = [i for i in indices if view.name in self.photos.changes_of(i)][:most]
        found = dict(readable(indices, lambda i: cropped(self.photos, i, view), self.skipped))
        if not most:
            self.photos.check_split(list(found), self.skipped)
        self.photos.check_readable(self.skipped, any_read=bool(found))
        places = np.searchsorted(self.clean.indices, list(found))
        is_whole = len(places) == len(self.clean.indices)
        return self.clean if is_whole else rows(self.clean, places), np.stack(list(found.values()))

    def score(self, clean: Reference, changed: np.ndarray) -> Score:
        answers = self.passes.answers(None, changed)
        return score(self.passes.host.task, rows(clean.answers, slice(len(changed))), answers)

    def trial(self, change: Change) -> Score:
        photos = dataclasses.replace(self.photos, changes={change.name: change})
        return self.score(*dataclasses.replace(self, photos=photos).show(View(change.name), _TRIAL))


def fit_stacks(
    host: Host, photos: Photos, names: list[str], spare: list[str], skipped: SkippedImages
) -> Fitted:
    """Those of the `names` that are `spare` have another remedy, should the sorter miss them."""
    passes = Passes(host, jax.device_put(host.variables))
    bench = _Bench(passes, photos, look_at_clean(passes, photos, skipped), skipped)
    choices: dict[str, dict[str, Any]] = {name: _advice(bench, name) for name in names}
    bands = [band for name in names for band in photos.bands(name)]
    stacks = _helpful_stacks(bench, bands)

    restoring, unseen = None, []
    if stacks:
        samples = _samples(photos, bands, skipped)
    while stacks and not restoring:
        sorter, found = sorting.fit_sorter(samples, stacks, photos.seed)
        missed = [
            k
            for k, x in zip(stacks, found, strict=True)
            if x < _TOLD_APART and bands[k].name in spare
        ]
        if not missed:
            restoring = Restoring(sorter, [built.stack for _, built in stacks.values()])
        unseen += [bands[kind].name for kind in missed]
        stacks = {kind: each for kind, each in stacks.items() if kind not in missed}

    for name in names:
        own = [built for kind, (_, built) in stacks.items() if bands[kind].name == name]
        if own:
            choices[name]["stacks"] = [
                [tap.name for tap in host.taps if tap.name in x.stack.taps] for x in own
            ]
            choices[name]["if_known"] = np.mean([x.changed.agreement for x in own]).item()
    return Fitted(restoring, tuple(bands[kind].name for kind in stacks), choices, unseen)


def _samples(photos: Photos, bands: list[View], skipped: SkippedImages) -> sorting.Samples:
    """Also of what is to be left alone. The stack for dark+noise would ruin a photo with one."""
    parts = {part.name: part for change in photos.changes.values() for part in change.parts}
    photos = dataclasses.replace(photos, changes=photos.changes | parts)
    known = {*(band.name for band in bands), *Turns.among(photos.changes).names}
    others = [View(name) for name in photos.changes_of(0) if name not in known]
    return sorting.sample(photos, [*bands, *others], skipped)


def _advice(bench: _Bench, name: str) -> dict[str, str]:
    if not advice.barely_moves(bench.score(*bench.show(View(name), _TRIAL))):
        return {}
    is_large = bench.photos.shrinks(bench.clean.indices[0].item())
    return {"warning": advice.advise(name, bench.photos.changes.get(name), is_large, bench.trial)}


def _helpful_stacks(bench: _Bench, bands: list[View]) -> dict[int, tuple[Score, Built]]:
    """By the band's place: the host's own score on it, and its stack."""
    stacks = {}
    latest: dict[str, PixelLens] = {}
    for kind, band in enumerate(progress_bar(bands, "Fitting lenses", len(bands), unit="stack")):
        clean, changed = bench.show(band)
        held_out = int(np.sum(clean.indices < bench.photos.held_out))
        before = bench.score(clean, changed[:held_out])
        if before.divergence < _WORTH_FITTING and before.agreement >= 0.97:  # Scores may be flat.
            continue
        rng = np.random.default_rng([bench.photos.seed, kind])
        built = build_stack(bench.passes, clean, changed, held_out, rng, latest.get(band.name))
        latest[band.name] = built.stack.pixels
        if built.changed.divergence < _WORTH_KEEPING * before.divergence:
            stacks[kind] = before, built
    return stacks
