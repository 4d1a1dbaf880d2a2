"""What a repair's report keeps of its photos and changes, so that an audit can test it fairly."""

from collections.abc import Sequence
from typing import Any

from rcjax.core.paths import PathLike, as_path
from rcjax.data.streaming import SkippedImages
from rcjax.evaluation.pairs import FilePair, digest_of_pairs
from rcjax.repairing.examples import Examples


def provenance(examples: Examples, skipped: SkippedImages) -> dict[str, Any]:
    """The held-out photos count too, as they choose the repair's settings."""
    return {
        "skipped_images": skipped.names(),
        "own_changes": [name for name, x in examples.changes.items() if x.is_own],
        "photo_digests": sorted(set(examples.digests)),
    }


def held_out_pairs(
    examples: Examples,
    folders: Sequence[PathLike],
    matched: Sequence[FilePair],
    skipped: SkippedImages,
) -> dict[str, Any]:
    """Each is known by its place among all that are `matched` in the folders."""
    places = {pair: place for place, pair in enumerate(matched)}
    held_out = examples.pairs[: len(examples.held_out)]
    return {
        "folders": [str(as_path(folder).resolve()) for folder in folders],
        "held_out": [places[pair] for pair in held_out],
        "digest": digest_of_pairs(held_out, skipped),
    }
