"""Compares settings of the paper's lenses on one host, whose features are computed only once.

    python -m benchmarks.lenses HOST --data cifar10/ method.loss=tac method.loss=mse --seeds 3

A row is KEY=VALUE settings of the `lenses` config. The lenses train as in `rcjax train`. Features
and finished rows are kept in --out, so it is safe to run again.
"""

import argparse
import hashlib
import json
import statistics
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Array
from ml_collections import ConfigDict

import rcjax
from benchmarks.compare import mean_and_spread
from rcjax.changes.turns import TURNS
from rcjax.core import trees
from rcjax.data.dataset import Dataset
from rcjax.data.loader import Loader
from rcjax.data.sources import open_source
from rcjax.data.streaming import SkippedImages
from rcjax.hosts.classes import match_classes
from rcjax.hosts.fingerprints import weights_digest
from rcjax.hosts.host import Host
from rcjax.papers.feature_lenses.changes import CHANGES, size_after
from rcjax.papers.feature_lenses.frozen_host import Encoded, LastBlock, answer_from, encoder
from rcjax.papers.feature_lenses.method import Lenses
from rcjax.papers.opening import open_host
from rcjax.training.config.sections import make_optimizer, open_data
from rcjax.training.config.settings import update_from_text
from rcjax.training.loop import Cadence, train
from rcjax.training.step import Variables

BATCH = 50

Scores = dict[str, dict[str, float]]  # [measure][change]


def configured(settings: str) -> ConfigDict:
    config = rcjax.get_config("lenses")
    update_from_text(config, dict(setting.split("=", 1) for setting in settings.split()))
    return config


def key_of(*facts: Any) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def encoded(host: Host, dataset: Dataset, changes: list[str], file: Path) -> Encoded:
    if not file.exists():
        every = {name: CHANGES[name] for name in changes}
        encode = jax.jit(encoder(host, every, seed=0))
        parts = [
            trees.rows(jax.device_get(encode({"host": host.variables}, batch)), batch.mask)
            for batch in Loader(dataset, host.preprocessing, BATCH).in_order()
        ]
        found = jax.tree.map(lambda *x: np.concatenate(x), *parts)
        blocks = {f"{name} {i}": x for name in changes for i, x in enumerate(found.blocks[name])}
        np.savez(file.with_suffix(".part.npz"), label=found.label, **blocks)
        file.with_suffix(".part.npz").rename(file)
    with np.load(file) as stored:
        found = {name: LastBlock(stored[f"{name} 0"], stored[f"{name} 1"]) for name in changes}
        return Encoded(found["none"].output, found, stored["label"])


def trained(lenses: Lenses, config: ConfigDict, examples: Encoded, seed: int) -> Variables:
    steps, count = config.train.steps, trees.count(examples)
    wanted, rng = steps * config.train.batch_size, np.random.default_rng(seed)
    order = np.concatenate([rng.permutation(count) for _ in range(wanted // count + 1)])
    indices = order[:wanted].reshape(steps, -1)
    with tempfile.TemporaryDirectory() as workdir:
        return train(
            lenses.method(),
            make_optimizer(config.optimizer, steps),
            lambda start, stop: (trees.rows(examples, rows) for rows in indices[start:stop]),
            workdir=Path(workdir),
            cadence=Cadence(steps, config.train.log_every, steps, steps),
            seed=seed,
            frozen={},
            monitor=lambda variables: {},
            skipped=SkippedImages(),
            initial=jax.jit(lenses.init)(jax.random.key(seed)),
        )


def scored(
    lenses: Lenses, variables: Variables, examples: Encoded, priors: list[float], labelled: bool
) -> Scores:
    """Without labels, the host's answers on the upright images stand in for them."""
    variables = {**variables, "host": lenses.host.variables}

    @jax.jit
    def answers(variables: Variables, blocks: dict[str, LastBlock]) -> dict[str, dict[str, Array]]:
        found: dict[str, dict[str, Array]] = {"host": {}, "told the change": {}}
        for name, block in blocks.items():
            known = block.output if name == "none" else lenses.run(name, variables, block)
            for measure, value in ("host", block.output), ("told the change", known):
                found[measure][name] = answer_from(lenses.host, variables, value, {}).logits
            for prior in priors if "turn" in lenses.modules else ():
                lenses.upright_prior = prior
                output = lenses.answer(variables, block, size_after(CHANGES[name]), {})
                found.setdefault(f"upright_prior={prior}", {})[name] = output.logits
        return jax.tree.map(lambda logits: logits.argmax(axis=-1), found)

    starts = range(0, trees.count(examples), BATCH)
    parts = [answers(variables, trees.rows(examples.blocks, slice(i, i + BATCH))) for i in starts]
    found = jax.tree.map(lambda *x: np.concatenate(x), *parts)
    truth = examples.label if labelled else found["host"]["none"]
    return jax.tree.map(lambda answer: float(np.mean(answer == truth)), found)


def cells(runs: Iterable[dict[str, float]], columns: dict[str, list[str]]) -> str:
    means = [
        [statistics.fmean(run[x] for x in names) for names in columns.values()] for run in runs
    ]
    return " | ".join(mean_and_spread(list(column)) for column in zip(*means, strict=True))


def print_table(results: dict[str, list[Scores]], changes: list[str]) -> None:
    columns = {name: [name] for name in changes if name not in TURNS[1:]}
    if turns := [name for name in changes if name in TURNS[1:]]:
        columns["turned"] = turns
    print(f"| | | {' | '.join(columns)} |\n|---|---|{'---|' * len(columns)}")
    print(f"| Host | | {cells([next(iter(results.values()))[0]['host']], columns)} |")
    for row, runs in results.items():
        for measure in (measure for measure in runs[0] if measure != "host"):
            print(f"| `{row}` | {measure} | {cells((run[measure] for run in runs), columns)} |")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("host")
    parser.add_argument("rows", nargs="+")
    parser.add_argument("--data", required=True)
    parser.add_argument("--test", help="a folder to score on, instead of a split of --data")
    parser.add_argument("--changes", nargs="+", default=TURNS[1:], choices=list(CHANGES))
    parser.add_argument("--set", default="", help="KEY=VALUE settings for every row, data's too")
    parser.add_argument("--priors", nargs="+", type=float, default=[0.25, 0.7])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--out", type=Path, default=Path("runs/lenses"))
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    host, changes, out = open_host(arguments.host), ["none", *arguments.changes], arguments.out
    shared = configured(arguments.set)
    shared.data.source = arguments.data
    # The lenses train without the validation images even for the test, so one cache serves both.
    split, shared.eval.split = shared.eval.split, "validation"
    source, train_set, test_set = open_data(shared)
    shared.eval.split = split
    if arguments.test:
        source = open_source(arguments.test)
        test_set = source.train
    elif split == "test":
        _, _, test_set = open_data(shared)
    matches = match_classes(source.classes, host.classes, by_index=True)
    labels = [label for label in matches if label is not None]
    labelled = 0 < len(labels) == len(matches)
    test_set = test_set.relabelled(labels) if labelled else test_set

    common = weights_digest(host.preprocessing, host.variables), changes, shared.data.to_dict()
    scored_on = arguments.test or split, shared.eval.examples
    out.mkdir(parents=True, exist_ok=True)
    train_set, test_set = (
        train_set.at_most(shared.data.train_examples),
        test_set.at_most(shared.eval.examples),
    )
    fit = encoded(host, train_set, changes, out / f"{key_of(common)}.npz")
    test = encoded(host, test_set, changes, out / f"{key_of(common, scored_on)}.npz")

    def run(row: str, seed: int) -> Scores:
        settings = f"{arguments.set} {row}"
        file = out / f"{key_of(common, scored_on, settings, arguments.priors, seed)}.json"
        if not file.exists():
            config = configured(settings)
            lenses = Lenses(host, changes, config.method)
            variables = trained(lenses, config, fit, seed)
            file.write_text(json.dumps(scored(lenses, variables, test, arguments.priors, labelled)))
        return json.loads(file.read_text())

    seeds = range(arguments.seeds)
    print_table({row: [run(row, seed) for seed in seeds] for row in arguments.rows}, changes)


if __name__ == "__main__":
    main()
