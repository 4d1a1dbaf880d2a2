"""What a repair's report keeps of its photos and changes, so that an audit can test it fairly."""

from collections.abc import Mapping, Sequence
from typing import Any

from rcjax.changes.change import Change
from rcjax.core.paths import PathLike, as_path
from rcjax.data.inputs import dataset_of
from rcjax.data.streaming import SkippedImages
from rcjax.evaluation.digests import digests_of
from rcjax.evaluation.pairs import FilePair, digest_of_pairs
from rcjax.repairing.photos import Photos


def provenance(
    photos: Photos, changes: Mapping[str, Change], skipped: SkippedImages
) -> dict[str, Any]:
    """The held-out photos count too, as they choose the repair's settings."""
    paired = dataset_of([file for pair in photos.pairs for file in pair], photos.preprocessing.exif)
    digests = [digests_of(each, range(each.size), skipped) for each in (paired, photos.others)]
    return {
        "own_changes": [name for name, change in changes.items() if change.is_own],
        "photo_digests": sorted({digest for each in digests for digest in each.values()}),
    }


def held_out_pairs(
    photos: Photos, folders: Sequence[PathLike], matched: Sequence[FilePair], skipped: SkippedImages
) -> dict[str, Any]:
    """Each is known by its place among all that are `matched` in the folders."""
    places = {pair: place for place, pair in enumerate(matched)}
    held_out = photos.pairs[: photos.held_out]
    return {
        "folders": [str(as_path(folder).resolve()) for folder in folders],
        "held_out": [places[pair] for pair in held_out],
        "digest": digest_of_pairs(held_out, skipped),
    }
