"""The model in a workdir. A fine-tuned one needs its starting model, so the workdir has a copy."""

import tempfile
from collections.abc import Callable
from pathlib import Path

from ml_collections import ConfigDict

from rcjax.core import parallel
from rcjax.core.errors import RcjaxError
from rcjax.core.model_files import CHECKPOINTS, CONFIG, DATA, START, is_import, is_run
from rcjax.core.paths import as_path
from rcjax.core.storage import copy_folder, delete
from rcjax.hosts.fingerprints import identity_of
from rcjax.hosts.host import Host
from rcjax.hosts.importers import stored as imports
from rcjax.hosts.network_host import NetworkHost
from rcjax.papers.rccnn import networks
from rcjax.papers.rccnn.finetuning.adapting import adapt
from rcjax.training.checkpoints import intact_step, load_variables
from rcjax.training.variables import overlaid
from rcjax.training.workdir.records import DATA_FORMAT, read_config, read_model_facts

OpenHost = Callable[..., Host]


def load(config: ConfigDict, folder: Path) -> NetworkHost:
    """Opens the model of a workdir's newest checkpoint."""
    if config.model.pretrained:
        classes = tuple(DATA_FORMAT.read(folder / DATA)["classes"])
        adapted = adapt(config, load_start(folder), classes)
        variables = overlaid(adapted.kept, load_variables(folder / CHECKPOINTS, adapted.trained))
        network = adapted.network.clone(last_frozen=None, keeps_statistics=False)
        return NetworkHost(network, variables, adapted.preprocessing, adapted.classes)
    facts = read_model_facts(folder)
    preprocessing = networks.make_preprocessing(config.data, facts["channels"])
    network = networks.make_network(config.model, len(facts["classes"]), preprocessing)
    variables = load_variables(folder / CHECKPOINTS, networks.shapes(network, preprocessing))
    return NetworkHost(network, variables, preprocessing, tuple(facts["classes"]))


def load_start(folder: Path) -> Host:
    """Opens the workdir's copy of the model that fine-tuning started from."""
    if is_import(start := folder / START):
        return imports.restore(start).host
    if not is_run(start):
        raise RcjaxError(f"{start} is missing. Copy the whole folder again.")
    return load(read_config(start), start)


@parallel.in_first_process
def save_start(folder: Path, host: Host, name: str) -> None:
    """Copies the starting model into the workdir, over any copy left by a run that failed."""
    with tempfile.TemporaryDirectory() as scratch:
        if is_run(source := as_path(name)):
            copy_run(source, Path(scratch))
        else:
            imports.save_copy(Path(scratch), host)
        if (start := folder / START).exists():
            delete(start)
        copy_folder(Path(scratch), start)


def copy_run(folder: Path, to: Path) -> None:
    """Copies the parts of a workdir that opening its model needs."""
    checkpoint = f"{CHECKPOINTS}/{intact_step(folder / CHECKPOINTS)}"
    for name in (CONFIG, DATA):
        (to / name).write_bytes((folder / name).read_bytes())
    for name in (checkpoint, START):
        if (folder / name).exists():
            copy_folder(folder / name, to / name)


def check_start(config: ConfigDict, folder: Path, open_host: OpenHost) -> None:
    """Refuses a starting model that has changed on disk. One that is gone is no longer needed."""
    name = config.model.pretrained
    if not (name and as_path(name).exists() and (folder / START).exists()):
        return
    now, then = open_host(name, may_guess=True), load_start(folder)
    same_weights = identity_of(now).weights == identity_of(then).weights
    if not same_weights or now.preprocessing != then.preprocessing:
        raise RcjaxError(
            f"{folder} holds a run from another model: {name} has changed since it started. "
            "Restore that, or use another --workdir."
        )
