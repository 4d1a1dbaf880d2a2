"""RC-CNN's recipe: train a network or fine-tune one, and score it under distortions."""

import logging
import textwrap
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from rcjax.changes.change import Change, one_of
from rcjax.changes.names import parse_changes
from rcjax.changes.warps import TEST_DISTORTIONS
from rcjax.core import parallel
from rcjax.core.errors import RcjaxError, explained
from rcjax.core.progress import part, progress_bar
from rcjax.data.loader import Batch, Loader
from rcjax.data.streaming import SkippedImages
from rcjax.evaluation.accuracy import accuracy
from rcjax.evaluation.confusions import by_class
from rcjax.hosts.host import Host
from rcjax.hosts.predictor import Predictor, predictor_of
from rcjax.papers.rccnn import networks, stored
from rcjax.papers.rccnn.finetuning import adapting, teacher
from rcjax.papers.rccnn.setup import TrainingSetup, from_host, from_scratch, make_method
from rcjax.training.config import sections
from rcjax.training.loop import train
from rcjax.training.step import Variables
from rcjax.training.workdir import claiming

logger = logging.getLogger(__name__)

_PASS_PER_STEP = 0.5  # Scoring a view takes about this share of the time of training on it.


def run(
    config: ConfigDict, folder: Path, open_host: stored.OpenHost, profile: bool = False
) -> dict[str, Any]:
    """Trains or resumes, and returns the content of results.json."""
    _check_start(config)
    source, train_set, test_set = sections.open_data(config)
    is_resumed = parallel.in_first_process(claiming.is_claimed)(folder)
    host = _starting_model(config, folder, open_host, is_resumed)
    setup = from_host(config, source, train_set, host) if host else from_scratch(config, source)

    claiming.claim(folder, config, sections.data_facts(source, train_set, test_set))
    if host and not is_resumed:
        stored.save_start(folder, host, config.model.pretrained)
    if setup.teacher:
        logger.info("Keeping the model's own %s classes.", f"{len(setup.classes):,}")
    else:
        logger.info("Classes: %s", textwrap.shorten(", ".join(setup.classes), 100))
    logger.info(
        "Training %s at %s px on %d images %s, on %s, in %s",
        *(setup.description, setup.preprocessing.input_size, train_set.size),
        "without labels, toward its own answers"
        if setup.teacher
        else f"of {len(source.classes)} classes",
        *(parallel.describe(), folder),
    )
    skipped, preprocessing = SkippedImages(), (setup.teacher or setup).preprocessing
    train_loader, test_loader, monitor_loader = (
        Loader(dataset, preprocessing, config.train.batch_size, skipped, shared=True)
        for dataset in (train_set, test_set, test_set.at_most(config.eval.monitor_examples))
    )
    monitored = {"": one_of(parse_changes(config.eval.monitor).values())}

    def monitor(variables: Variables) -> dict[str, float]:
        batches = _for_scoring(setup, monitor_loader.in_order())
        scores = accuracy(_predictor(setup, variables), batches, monitored)[""]
        return {"test_loss": scores.loss, "test_top1": scores.top1}

    distortions = scored_distortions(config)
    draws = sum(config.eval.repeats if x.is_random else 1 for x in distortions.values())
    passes = draws * len(test_loader) * (2 if setup.teacher else 1)
    steps_of_scoring = passes * _PASS_PER_STEP / config.method.views
    with part(config.train.steps / (config.train.steps + steps_of_scoring)):
        variables = train(
            setup.method,
            sections.make_optimizer(config.optimizer, config.train.steps, *setup.rescaling),
            lambda start, stop: train_loader.shuffled(config.seed, start, stop),
            workdir=folder,
            cadence=sections.make_cadence(config.train),
            seed=config.seed,
            frozen=setup.frozen,
            monitor=monitor,
            skipped=skipped,
            initial=setup.initial,
            steps_of_scoring=steps_of_scoring,
            profile=profile,
        )
    results = _results(config, setup, _predictor(setup, variables), test_loader)
    return results | {"skipped_images": skipped.names_in_all_processes()}


def check(config: ConfigDict) -> None:
    """Refuses keys that don't go together, whatever the data and the host."""
    _check_start(config)
    if not config.model.pretrained:
        preprocessing = networks.make_preprocessing(config.data, channels=3)
        make_method(config, networks.make_network(config.model, 2, preprocessing), preprocessing)


def scored_distortions(config: ConfigDict) -> dict[str, Change]:
    """The changes that a run is scored on: by default the paper's, and those it trained on."""
    text = config.eval.distortions or f"{','.join(TEST_DISTORTIONS)},{config.method.transform}"
    return parse_changes(f"none,{text}")


def _check_start(config: ConfigDict) -> None:
    if config.model.pretrained == "":
        raise RcjaxError(
            "Name the model to start from, as in --config.model.pretrained=timm/resnet18.a1_in1k."
        )
    if config.model.pretrained:
        adapting.check_keys(config)
    elif config.model.freeze != "none" or config.model.freeze_statistics:
        raise RcjaxError("Only a pretrained model can be frozen. Set model.pretrained.")


def _starting_model(
    config: ConfigDict, folder: Path, open_host: stored.OpenHost, is_resumed: bool
) -> Host | None:
    if not config.model.pretrained:
        return None
    if not is_resumed:
        host = open_host(config.model.pretrained)
        with explained("Fine-tuning needs JAX, and only ONNX Runtime runs this model"):
            return host.in_jax()
    stored.check_start(config, folder, open_host)
    return stored.load_start(folder)


def _predictor(setup: TrainingSetup, variables: Variables) -> Predictor:
    return Predictor(setup.classes, setup.preprocessing, setup.method.predict, variables)


def _for_scoring(setup: TrainingSetup, batches: Iterable[Batch]) -> Iterable[Batch]:
    if not setup.teacher:
        return batches
    labelled = teacher.pseudo_labelled(setup.teacher, batches)
    return (teacher.resized(batch, setup.preprocessing.fitted_size) for batch in labelled)


def _results(
    config: ConfigDict, setup: TrainingSetup, model: Predictor, loader: Loader
) -> dict[str, Any]:
    def batches(description: str, share: float = 1) -> Iterable[Batch]:
        return progress_bar(loader.in_order(), description, len(loader), share=share)

    protocol = scored_distortions(config), config.eval.repeats
    own = batches("Evaluating", 0.5 if setup.teacher else 1)
    scores = accuracy(model, _for_scoring(setup, own), *protocol)
    results: dict[str, Any] = {"top1": {name: x.top1 for name, x in scores.items()}}
    if host := setup.teacher:
        labelled = teacher.pseudo_labelled(host, batches("Evaluating the host"))
        before = accuracy(predictor_of(host), labelled, *protocol)
        results = {"agreement": results["top1"]}
        results["host_agreement"] = {name: x.top1 for name, x in before.items()}
    else:
        results["top5"] = {name: x.top5 for name, x in scores.items()}
    results |= {"split": config.eval.split, "examples": scores["none"].examples}
    return results | (by_class(scores, setup.classes) if config.model.pretrained else {})
