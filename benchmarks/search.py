"""Times `rcjax search` for 1,000 query images against a million vectors of 256 dimensions.

python benchmarks/search.py
"""

import csv
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from measuring import measure_rcjax
from PIL import Image
from scipy.spatial.distance import cdist

import rcjax

QUERIES, GALLERY, CHECKED = 1000, 1_000_000, 20


def prepare(folder: Path) -> None:
    """The queries are digits. The gallery is noisy copies of other digits' embeddings."""
    from rcjax.data.sources import open_source
    from rcjax.searching.embeddings import Embeddings, write_embeddings

    config, digits = rcjax.get_config("rccnn:plain"), open_source("sample")
    config.model.width, config.train.steps, config.eval.repeats = 32, 20, 1
    rcjax.train_and_evaluate(config, folder / "model")
    model, rng = rcjax.load(folder / "model"), np.random.default_rng(0)
    pictures = [digits.train.read(i)[0][..., 0] for i in rng.permutation(digits.train.size)]
    (folder / "queries").mkdir()
    for i in range(QUERIES):
        Image.fromarray(pictures[i]).save(folder / f"queries/{i:04}.png")
    vectors = rng.choice(model.embed(pictures[QUERIES:]), GALLERY)
    vectors *= 0.5 + rng.random(vectors.shape, np.float32)
    paths = np.array([f"photos/2024/holiday/{i:07}.jpg" for i in range(GALLERY)])
    with (folder / "gallery.npz").open("wb") as file:
        write_embeddings(file, Embeddings(paths, vectors, model.fingerprint))


def count_exact(folder: Path) -> int:
    """How many of the first queries have the matches that sorting SciPy's distances gives."""
    with (folder / "found.csv").open() as file:
        rows = list(csv.DictReader(file))[: 4 * CHECKED]
    queries = rcjax.load(folder / "model").embed([row["query"] for row in rows[::4]])
    gallery = np.load(folder / "gallery.npz")["embeddings"]
    roots = (np.sqrt(x / x.sum(axis=1, keepdims=True, dtype=float)) for x in (queries, gallery))
    found = np.reshape([int(Path(row["path"]).stem) for row in rows], (-1, 4))
    return int((cdist(*roots).argsort(axis=1)[:, :4] == found).all(axis=1).sum())


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # In a process of its own, so that its memory doesn't count as the search's.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            pool.submit(prepare, folder).result()
        inputs = (folder / name for name in ("model", "gallery.npz", "queries"))
        cost = measure_rcjax("search", *inputs, "--out", folder / "found.csv")
        print("{seconds:.1f} s, {gigabytes:.2f} GB".format(**cost))
        print(f"{count_exact(folder)} of {CHECKED} queries checked are exact.")


if __name__ == "__main__":
    main()
