"""What a table's jobs read, each fingerprinted once however many jobs share it."""

import functools
from typing import Any

from ml_collections import ConfigDict

from rcjax.core.paths import as_path
from rcjax.data.files import find_images
from rcjax.data.fingerprint import files_fingerprint
from rcjax.papers.feature_lenses.host_record import identity_of
from rcjax.searching.retrieval import objects_of
from rcjax.training.config.sections import data_facts, open_data


class Inputs:
    """Ask for a model only once its training is done, as the answer is kept."""

    def __init__(self) -> None:
        self._facts: dict[tuple[Any, ...], dict[str, Any]] = {}
        self.model = functools.cache(identity_of)
        self.pictures = functools.cache(self._pictures)
        self._sampled: dict[str, str] = {}

    def data(self, config: ConfigDict) -> dict[str, Any]:
        """What a workdir of this config would record."""
        key = config.data.source, config.data.test_fraction, config.data.split_seed
        if (*key, config.eval.split) not in self._facts:
            self._facts[*key, config.eval.split] = data_facts(*open_data(config))
        return self._facts[*key, config.eval.split]

    def is_unchanged(self, now: Any, stored: Any) -> bool:
        """An older release stored fewer digests of a model, and a sampled one of the data."""
        if isinstance(now, dict) and isinstance(stored, dict):
            return stored.items() <= now.items()
        pairs = [(facts["fingerprint"], facts["sampled"]) for facts in self._facts.values()]
        return now == stored or (now, stored) in [*pairs, *self._sampled.items()]

    def _pictures(self, folder: str, *, of_objects: bool) -> str:
        files = find_images([as_path(folder)])
        labels = objects_of(files) if of_objects else None
        fingerprint = files_fingerprint(files, labels)
        self._sampled[fingerprint] = files_fingerprint(files, labels, sampled=True)
        return fingerprint
