"""Opens a model that was never given to `rcjax import`."""

import logging
from pathlib import Path

import platformdirs

from rcjax.core.errors import RcjaxError, explained
from rcjax.core.model_files import is_import
from rcjax.hosts.host import Host
from rcjax.hosts.importers import stored
from rcjax.hosts.importers.hub import Repository
from rcjax.hosts.importers.imported import Imported
from rcjax.hosts.importers.options import ImportOptions
from rcjax.hosts.importers.saved import SavedModel
from rcjax.hosts.importers.table import run_importer

logger = logging.getLogger(__name__)


def import_host(name: str, options: ImportOptions | None = None) -> Host:
    """Opens a hub name, a folder or a file. A host from the hub is named with its commit."""
    model = SavedModel(name, options)
    imported = _from_hub(model, model.hub) if model.hub else run_importer(model)
    if imported.advice() and not model.options.may_guess:
        logger.warning(
            "%s", "\n".join([f"{name} is opened like this:", imported.table(), *imported.advice()])
        )
    if model.hub:
        imported.host.name = model.hub.pinned_name
    return imported.host


def _from_hub(model: SavedModel, hub: Repository) -> Imported:
    """Opens a hub model. A conversion takes PyTorch and some seconds, so it is cached."""
    with explained(f"Can't load {model.name}"):
        commit = hub.commit
    # Format 1's copies may have a wrong task or preprocessing, which only an older repair wants.
    copies = "imported" if model.options.legacy else "converted"
    folder = Path(platformdirs.user_cache_dir("rcjax"), copies, hub.id, commit)
    try:
        if is_import(folder):
            return stored.restore(folder)
    except RcjaxError as error:
        logger.warning("Importing %s again, as its copy can't be used: %s", model.name, error)
    imported = run_importer(model)
    if imported.host.onnx and not model.options.may_guess:
        try:
            stored.save(folder, imported, model.name)
            logger.info("%s It is kept in %s.", imported.check, folder)
        except OSError as error:
            logger.warning("Can't keep the imported model for next time: %s", error)
    return imported
