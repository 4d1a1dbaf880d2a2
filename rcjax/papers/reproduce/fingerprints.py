"""Fingerprints of what a table's jobs read."""

import functools
from typing import Any

from ml_collections import ConfigDict

from rcjax.core.paths import as_path
from rcjax.data.files import find_images
from rcjax.data.fingerprint import files_fingerprint
from rcjax.papers.feature_lenses.host_record import model_digests
from rcjax.searching.retrieval import objects_of
from rcjax.training.config.sections import data_facts, open_data


class Fingerprints:
    """Computes each fingerprint once, however many jobs share it.

    So ask for a model's only once its training is done.
    """

    def __init__(self) -> None:
        self.model = functools.cache(model_digests)
        self.pictures = functools.cache(_of_pictures)
        self._data: dict[tuple[Any, ...], dict[str, Any]] = {}

    def data(self, config: ConfigDict) -> dict[str, Any]:
        """What a run of this config would have in its data.json."""
        data = config.data
        key = data.source, data.test_fraction, data.split_seed, config.eval.split
        if key not in self._data:
            self._data[key] = data_facts(*open_data(config))
        return self._data[key]


def _of_pictures(folder: str, *, of_objects: bool) -> str:
    files = find_images([as_path(folder)])
    return files_fingerprint(files, objects_of(files) if of_objects else None)
