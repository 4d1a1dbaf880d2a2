"""Each job in rcjax, through the code that its commands run."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax.traverse_util import flatten_dict
from ml_collections import ConfigDict
from work import Work, centred_logits, without_noise

import rcjax
from rcjax.changes.change import example_keys
from rcjax.changes.warps import TRAIN_TRANSFORMS
from rcjax.core import parallel
from rcjax.core.sizes import Size
from rcjax.data.inputs import as_dataset
from rcjax.data.loader import Batch, Loader
from rcjax.data.preprocessing import Preprocessing
from rcjax.hosts.network_host import NetworkHost
from rcjax.models import MODELS
from rcjax.models.network import Network, dropout
from rcjax.models.vit import ViT
from rcjax.papers.feature_lenses.variants import make_method
from rcjax.papers.rccnn import method as rccnn_method
from rcjax.papers.rccnn.networks import make_network, make_preprocessing
from rcjax.papers.rccnn.setup import consistency_weights
from rcjax.training.cache import encoding_each_step
from rcjax.training.config.sections import make_optimizer
from rcjax.training.step import Method, initial_state, make_step, step_key

wait = jax.block_until_ready


def device_bytes() -> int | None:
    return (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use")


def rccnn(network: str, batch_size: int, variant: str = "conv+fc", photos: str = "") -> Work:
    """With `photos`, the batches come from the loader instead of from memory."""
    config = _recipe(network, variant)
    channels, classes = (1, 10) if network == "small" else (3, 1000)
    preprocessing = make_preprocessing(config.data, channels)
    if network == "vit":
        model: Network = ViT(num_classes=classes)
        weights = {"pooled": config.method.strength / model.width}
    else:
        model = make_network(config.model, classes, preprocessing)
        weights = consistency_weights(config.method, model, preprocessing)
    views, batch = _views(config, preprocessing), _batch(batch_size, preprocessing, classes)
    work = _training(rccnn_method.rccnn(model, views, weights), config, batch, {}, photos)

    def draws() -> dict[str, Any]:
        views_key, dropout_key = jax.random.split(step_key(0, 0))
        masks = _dropout_masks(model, dropout_key, batch) if network == "alexnet" else []
        return {"affine": views.maps(batch, views_key).matrix, "keep": masks}

    def inputs() -> dict[str, Any]:
        settings = {
            "weights": weights,
            "transform": dataclasses.astuple(views.transform)[2:],
            "mirror": views.mirror,
        }
        drawn = jax.device_get(draws())
        return work.inputs() | settings | dataclasses.asdict(preprocessing) | {"draws": drawn}

    return work._replace(inputs=inputs)


def two_views(network: str, batch_size: int) -> Work:
    """The transforms of `rccnn`, by themselves."""
    config = _recipe(network, "conv+fc")
    preprocessing = make_preprocessing(config.data, 3)
    batch = jax.device_put(_batch(batch_size, preprocessing, 1))
    views = jax.jit(_views(config, preprocessing))
    return Work(functools.partial(views, batch, jax.random.key(0)))


def lenses(batch_size: int) -> Work:
    """The paper's rotation lenses on a ResNet-18 at 224 px, host included. Weights are random."""
    config = rcjax.get_config("lenses:imagenet")
    config.method.scales = False
    network = MODELS["resnet18"](num_classes=1000)
    preprocessing = Preprocessing(224, 224, (120.0,) * 3, (60.0,) * 3)
    variables = jax.jit(network.init)(jax.random.key(1), preprocessing.blank_input())
    method, encode = make_method(config, NetworkHost(network, variables, preprocessing, ()))
    assert encode
    batch = _batch(batch_size, preprocessing, 1)
    work = _training(encoding_each_step(method, encode), config, batch, {"host": variables})
    settings = dataclasses.asdict(preprocessing) | config.method.to_dict()
    return work._replace(inputs=lambda: work.inputs() | settings | {"host": _flat(variables)})


def tac(shape: tuple[int, ...]) -> Work:
    target, output = jnp.asarray(np.random.default_rng(0).normal(size=(2, *shape)))
    both = jax.jit(jax.value_and_grad(lambda y, x: rcjax.tac_loss(x, y).mean()))
    return Work(
        lambda: both(output, target),
        lambda: dict(zip(["loss", "gradient"], jax.device_get(both(output, target)), strict=True)),
        lambda: jax.device_get({"target": target, "output": output}),
    )


def warp(shape: tuple[int, ...]) -> Work:
    images = jax.random.uniform(jax.random.key(0), shape)
    keys = example_keys(jax.random.key(1), jnp.arange(len(images)))
    affine = jax.vmap(lambda key: TRAIN_TRANSFORMS["RTS"].affine(key, Size(*shape[1:3])))(keys)
    return Work(
        lambda: rcjax.warp(images, affine),
        lambda: {"pixels": np.asarray(rcjax.warp(images, affine)[:4])},
        lambda: jax.device_get({"images": images, "affine": affine.matrix}),
    )


def loader(photos: str, batch_size: int, training: bool) -> Work:
    dataset = as_dataset(photos, exif=True)
    paths = list(dataset.paths or [])
    preprocessing = Preprocessing(256, 256, (0,) * 3, (1,) * 3, round_margin=True)
    dataset = dataset.take(np.arange(dataset.size - dataset.size % batch_size))
    loader = Loader(dataset, preprocessing, batch_size)
    batches = loader.in_order_as_trained if training else loader.in_order
    return Work(
        lambda: sum(1 for _ in batches()),
        lambda: {"pixels": next(batches()).image},
        lambda: {"paths": paths[: dataset.size], "size": preprocessing.size},
    )


def predict(photos: str, model: str, count: int) -> Work:
    predictor, paths = rcjax.load(model), list(as_dataset(photos, exif=True).paths or [])[:count]
    return Work(
        lambda: predictor.predict(paths),
        lambda: {"logits": centred_logits(predictor.predict(paths[:64]))},
        lambda: {"paths": paths},
    )


def matmul(side: int) -> Work:
    matrix = jax.random.normal(jax.random.key(0), (side, side))
    return Work(lambda: matrix @ matrix)


def _recipe(network: str, variant: str) -> ConfigDict:
    config = rcjax.get_config(f"rccnn:{'sample' if network == 'small' else 'imagenet'},{variant}")
    if network == "vit":
        config.optimizer.name, config.optimizer.learning_rate = "adam", 1e-4
    else:
        config.model.name = network
    if network in ("resnet18", "vit"):
        config.data.crop = 224
    return config


def _views(config: ConfigDict, preprocessing: Preprocessing) -> rccnn_method.Views:
    transform = TRAIN_TRANSFORMS[config.method.transform]
    return rccnn_method.Views(preprocessing, transform, config.method.views, config.data.mirror)


def _batch(count: int, preprocessing: Preprocessing, classes: int) -> Any:
    rng, size = np.random.default_rng(0), preprocessing.fitted_size
    images = rng.integers(0, 256, (count, *size, preprocessing.channels), np.uint8)
    index = np.arange(count, dtype=np.int32)
    return Batch._make([images, index % classes, index, np.ones(count, bool)])


def _training(
    method: Method, config: ConfigDict, batch: Any, frozen: Any, photos: str = ""
) -> Work:
    config.optimizer.schedule = "constant"
    optimizer = make_optimizer(config.optimizer, steps=1)
    step = make_step(method, optimizer, seed=0)
    metrics: dict[str, Any] = {}
    state = initial_state(method, optimizer, seed=0)
    state = state._replace(variables=jax.tree.map_with_path(_off_the_kink, state.variables))
    state, frozen = parallel.replicate((state, frozen))
    if photos:
        dataset, preprocessing = as_dataset(photos, exif=True), make_preprocessing(config.data, 3)
        batches = Loader(dataset, preprocessing, len(batch.image)).shuffled(0, 0, 10**6)

    def run() -> Any:
        nonlocal state, metrics
        examples = batch._replace(image=next(batches).image) if photos else batch
        state, metrics = step(state, frozen, examples)
        return metrics

    def values() -> dict[str, Any]:
        """The momentum has the gradient, and its norm is the same in any layout."""
        momentum = optax.tree.get(state, "mu" if config.optimizer.name == "adam" else "trace")
        norms = {name: np.linalg.norm(x.astype(float)) for name, x in _flat(momentum).items()}
        norms = without_noise(norms)
        return {"loss": float(metrics["loss"]), **norms}

    def inputs() -> dict[str, Any]:
        data = {"image": batch.image, "label": batch.label, "optimizer": config.optimizer.to_dict()}
        return {"variables": _flat(state.variables), **data}

    return Work(run, values, inputs)


def _off_the_kink(path: Any, x: jax.Array) -> jax.Array:
    """With no bias, a blank margin is at ReLU's kink, where rounding decides the gradient."""
    return x + 0.01 if path[-1].key == "bias" else x


def _dropout_masks(network: Network, key: jax.Array, batch: Batch) -> list[jax.Array]:
    """AlexNet's two, drawn as its layers draw them."""

    def draw(bound: Network) -> list[jax.Array]:
        ones = jnp.ones((len(batch.index), 4096))
        return [dropout(ones, bound.make_rng("dropout"), batch.index) > 0 for _ in range(2)]

    return list(network.apply({}, rngs={"dropout": key}, method=draw))  # type: ignore[arg-type]


def _flat(tree: Any) -> dict[str, np.ndarray]:
    arrays = flatten_dict(jax.device_get(tree), sep="/")
    return {
        name.removeprefix("params/").removeprefix("batch_stats/"): x for name, x in arrays.items()
    }
