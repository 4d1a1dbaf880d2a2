"""Trains a repair's lenses with the squared loss and with TAC, and scores them on held-out photos.

    python -m benchmarks.repair.losses timm/resnet18.a1_in1k FIT_PHOTOS --against blur,noise
    python -m benchmarks.repair.losses timm/vit_small_patch16_224.augreg_in21k_ft_in1k FIT_PHOTOS

It compares them on a transformer's token lenses, and on any other host's pixel lens. Muon and Adam
ignore the scale of a loss, so both get the same steps and rate. TAC gets two values of k.
"""

import argparse
import functools
from pathlib import Path

import jax
import numpy as np

from benchmarks.repair.__main__ import print_table
from rcjax.changes.names import parse_changes
from rcjax.core.losses import tac_loss
from rcjax.data.inputs import as_dataset
from rcjax.data.streaming import SkippedImages
from rcjax.papers.opening import open_host
from rcjax.repairing.examples import Variant, choose_examples
from rcjax.repairing.restoring import lens_training
from rcjax.repairing.restoring.passes import Passes
from rcjax.repairing.restoring.restorer import RestoredHost
from rcjax.repairing.restoring.targets import Targets, find_targets, last_tokens
from rcjax.repairing.scores import Score
from rcjax.repairing.workspace import Workspace


def tac(clean: jax.Array, restored: jax.Array, *, share: float) -> jax.Array:
    """k is a `share` of the positions, and at least the paper's 6."""
    maps = [x.reshape(len(x), -1, 1, x.shape[-1]) for x in (clean, restored)]
    return tac_loss(*maps, k=max(6, int(share * maps[0].shape[1])))


LOSSES = {
    "squared": {},
    "TAC, k = 6": {"distance": functools.partial(tac, share=0)},
    "TAC, k = a quarter": {"distance": functools.partial(tac, share=0.25)},
}


def on_pixels(passes: Passes, targets: Targets, changed: np.ndarray, loss: dict) -> Score:
    pictures = changed[targets.held_out :], targets.pixels[targets.held_out :]
    start = lens_training.new_pixel_lens(passes.host, *pictures, seed=0)
    lens = lens_training.train_pixel_lens(Workspace(), "Pixels", start, pictures, **loss)
    return targets.score(passes, None, passes.through(lens, changed[: targets.held_out]))


def on_tokens(passes: Passes, targets: Targets, changed: np.ndarray, loss: dict) -> Score:
    (wanted,) = targets.values.values()
    examples = changed[targets.held_out :], wanted[targets.held_out :]
    lenses = lens_training.train_token_lenses(Workspace(), "Tokens", passes.model, examples, **loss)
    values, after = changed[: targets.held_out], None
    for tap, lens in lenses.items():
        values, after = passes.through(lens, passes.onward(after, tap, values)), tap
    return targets.score(passes, after, values)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("fit_photos", type=Path)
    parser.add_argument("--against", default="blur")
    given = parser.parse_args()
    host, changes = open_host(given.model), parse_changes(given.against)
    photos = as_dataset(given.fit_photos, exif=True)
    examples = choose_examples([], photos, changes, host.preprocessing, 0, SkippedImages())
    passes = Passes(RestoredHost(host, jax.device_put(host.variables)))
    targets, fit = find_targets(passes, examples), on_tokens if last_tokens(host) else on_pixels

    table: dict[str, dict[str, str]] = {name: {} for name in ("no lens", *LOSSES)}
    for name, change in changes.items():
        changed = examples.pixels(targets.photos, Variant(change))
        scores = [targets.score(passes, None, changed[: targets.held_out])]
        scores += [fit(passes, targets, changed, loss) for loss in LOSSES.values()]
        for column, score in zip(table.values(), scores, strict=True):
            column[f"{name}: distance"] = f"{score.distance:.3f}"
            column[f"{name}: agreement"] = f"{100 * score.agreement:.1f}"
    print_table(table)


if __name__ == "__main__":
    main()
