import json
import re
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image, ImageDraw

import rcjax
from rcjax.data.loader import Batch
from rcjax.training.config.settings import update

ROOT = Path(__file__).parent.parent
BUDGET = 0.1  # Of a repair's usual steps.
COLOURS = {"blue": (30, 30, 220), "green": (30, 220, 30), "red": (220, 30, 30)}

TINY = {
    "data.size": 8,
    "model.width": 4,
    "optimizer.learning_rate": 0.02,
    "train.steps": 30,
    "train.batch_size": 8,
    "train.log_every": 5,
    "train.eval_every": 10,
    "train.checkpoint_every": 10,
    "eval.repeats": 2,
}


def tiny_config(source, name="rccnn", *, base=TINY, **settings):
    """A config that runs in seconds. Double underscores in a keyword stand for dots."""
    config = rcjax.get_config(name)
    extra = {key.replace("__", "."): value for key, value in settings.items()}
    update(config, {**base, "data.source": str(source), **extra})
    return config


def tiny_flags(source, base=TINY):
    return [f"--config.{key}={value}" for key, value in {**base, "data.source": source}.items()]


def write_classes(folder, counts, size=(14, 10)):
    """Writes noisy pictures, `counts[name]` of each class, in its colour if it has one."""
    rng = np.random.default_rng(0)
    for name, count in counts.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        for i in range(count):
            pixels = np.add(COLOURS.get(name, 128), rng.integers(-25, 25, (*size[::-1], 3)))
            Image.fromarray(pixels.astype(np.uint8)).save(folder / name / f"{i:02}.png")
    return folder


def write_shapes(path):
    """Writes a bar or a post in the upper half of a picture: a quarter turn swaps the two."""
    rng, arrays = np.random.default_rng(0), {}
    for split, count in {"train": 64, "test": 23}.items():
        images, labels = rng.integers(0, 40, (count, 17, 17), np.uint8), np.arange(count) % 2
        images[labels == 0, 3:6, 4:13] = images[labels == 1, 0:9, 7:10] = 255
        arrays |= {f"x_{split}": images, f"y_{split}": labels}
    np.savez(path, **arrays)
    return path


def random_batch(count, size, channels=1, classes=3, seed=0):
    rng = np.random.default_rng(seed)
    return Batch(
        image=rng.integers(0, 256, (count, size, size, channels), np.uint8),
        label=rng.integers(0, classes, count, np.int32),
        index=rng.permutation(1000)[:count].astype(np.int32),
        mask=np.ones(count, bool),
    )


def read_metrics(workdir):
    return [json.loads(line) for line in (workdir / "metrics.jsonl").read_text().splitlines()]


def assert_trees_equal(a, b):
    jax.tree.map(np.testing.assert_array_equal, jax.device_get(a), jax.device_get(b))


def assert_trees_close(a, b, tolerance):
    def close(x, y):
        np.testing.assert_allclose(x, y, rtol=tolerance, atol=tolerance)

    jax.tree.map(close, jax.device_get(a), jax.device_get(b))


def scenes(count, seed=0):
    """Blotches under a bright sky, so that each picture is its own and has a right way up."""
    blotches = np.random.default_rng(seed).integers(0, 256, (count, 4, 5, 3), np.uint8)
    pictures = np.stack([Image.fromarray(x).resize((20, 16), Image.BICUBIC) for x in blotches])
    return np.uint8(0.6 * pictures + np.linspace(100, 0, 16)[:, None, None])


def write_pictures(folder, pictures):
    folder.mkdir(parents=True)
    for i, picture in enumerate(pictures):
        Image.fromarray(picture).save(folder / f"{i:03}.png")
    return folder


class Sketch(nn.Module):
    """A user's own model, which knows nothing of rcjax."""

    @nn.compact
    def __call__(self, x):
        for number, stride in enumerate((2, 1, 2)):
            x = jnp.tanh(nn.Conv(16, (3, 3), stride, name=f"block{number}")(x))
        return nn.Dense(6, name="head")(x.reshape(len(x), -1))


def sketch_model(seed=0, layers=("block0", "block1")):
    """Random weights, with a head that spreads its answers over the classes of `scenes`."""
    pictures = scenes(64, seed=9)[:, :, 2:18] / 64 - 2
    variables = Sketch().init(jax.random.key(seed), pictures)
    variables["params"]["head"]["kernel"] *= 8
    variables["params"]["head"]["bias"] = -Sketch().apply(variables, pictures).mean(axis=0)
    scale = {"mean": (128 / 255,) * 3, "std": (64 / 255,) * 3}
    return rcjax.from_flax(Sketch(), variables, layers=layers, size=16, **scale)


def python_examples(page="python"):
    return re.findall(r"```python\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(), re.S)


def leaves(count, side=48, seed=0, shape="ellipse"):
    """Dead leaves: shapes of every size on top of each other, which have a photo's statistics."""
    rng, pictures = np.random.default_rng(seed), []
    for _ in range(count):
        image, tone = Image.new("RGB", (2 * side, 2 * side), "grey"), rng.integers(-20, 20, 3)
        for radius in np.sort(side / rng.uniform(1, 14, 60))[::-1]:
            centre, colour = (
                rng.uniform(0, 2 * side, 2),
                rng.normal(0, 15, 3) + rng.uniform(30, 220),
            )
            draw = getattr(ImageDraw.Draw(image), shape)
            draw([*centre - radius, *centre + radius], tuple((tone + colour).astype(int).tolist()))
        pictures.append(np.asarray(image.reduce(2)))
    return np.stack(pictures)


def leaves_model(seed=0):
    """Random weights, with a head that is fairly sure of its answers for `leaves` of 32 px."""
    pictures = leaves(64, 32, seed=9) / 64 - 2
    variables = Sketch().init(jax.random.key(seed), pictures)
    variables["params"]["head"]["kernel"] *= 3 / Sketch().apply(variables, pictures).std(0).mean()
    variables["params"]["head"]["bias"] = -Sketch().apply(variables, pictures).mean(axis=0)
    scale = {"mean": (128 / 255,) * 3, "std": (64 / 255,) * 3}
    return rcjax.from_flax(Sketch(), variables, layers=("block0", "block1"), size=32, **scale)
