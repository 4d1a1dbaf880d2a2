"""Networks that are nothing like a ResNet, and know nothing of Flax, as hosts."""

import dataclasses
import functools
from collections import OrderedDict
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rcjax
from rcjax.data.preprocessing import Preprocessing
from rcjax.hosts.host import Host, Tap, answer, run_stretch
from rcjax.hosts.network_host import NetworkHost
from rcjax.hosts.predictor import predictor_of
from rcjax.hosts.tasks import CLASSES, EMBEDDING
from rcjax.models.resnet import ResNet
from rcjax.papers.feature_lenses.variants import make_method
from rcjax.repairing.restoring.lens_training import train_token_lenses
from rcjax.repairing.restoring.restorer import RestoredHost
from rcjax.repairing.workspace import Workspace
from tests.helpers import assert_trees_close, scenes, sketch_model

PREPROCESSING = Preprocessing(16, 16, (128.0,) * 3, (64.0,) * 3)
NEW, WIDTH = scenes(50, seed=1), 24


@dataclasses.dataclass(eq=False)
class Tokens(Host):
    """A class token and 4 x 4 patches, through two blocks of attention."""

    variables: Any
    classes: tuple[str, ...] = tuple("abcdef")
    preprocessing, task, architecture = PREPROCESSING, CLASSES, "tokens"
    taps = (Tap("block0", grid=(4, 4)), Tap("block1", grid=(4, 4)))

    def run(self, variables, x, *, after=None, until=None):
        def block(name, x):
            attention = jax.nn.softmax(x @ x.mT / WIDTH)
            return x + jnp.tanh(attention @ x @ variables[name])

        def embed(x):
            patches = x.reshape(-1, 4, 4, 4, 12).swapaxes(2, 3).reshape(-1, 16, 48)
            tokens = jnp.pad(patches @ variables["patches"], ((0, 0), (1, 0), (0, 0)))
            return tokens + variables["positions"]

        layers = {
            "block0": lambda x: block("block0", embed(x)),
            "block1": lambda x: block("block1", x),
            "logits": lambda x: x.reshape(len(x), -1) @ variables["head"] + variables["bias"],
        }
        names, features = list(layers), {}
        for name in names[names.index(after) + 1 if after else 0 :]:
            features[name] = x = layers[name](x)
            if name == until:
                break
        return features

    def embedding(self, features):
        return features["block1"].mean(axis=1)


@dataclasses.dataclass(eq=False)
class Function(Host):
    """A black box: it has no taps."""

    function: Any
    classes: tuple[str, ...] = ()
    variables: Any = dataclasses.field(default_factory=dict)
    preprocessing, architecture = PREPROCESSING, "function"

    @property
    def task(self):
        return CLASSES if self.classes else EMBEDDING

    def run(self, variables, x, *, after=None, until=None):
        return {"logits" if self.classes else "output": self.function(x)}

    def embedding(self, features):
        return next(iter(features.values()))


def halves(x):
    return jnp.stack([half.mean(axis=(1, 2, 3)) for half in jnp.split(x, 2, axis=1)], axis=1)


@pytest.fixture(scope="module")
def tokens():
    shapes = {"patches": (48, WIDTH), "positions": (1, 17, WIDTH), "head": (17 * WIDTH, 6)}
    shapes |= dict.fromkeys(("block0", "block1"), (WIDTH, WIDTH))
    rng = np.random.default_rng(0)
    variables = {k: np.float32(rng.normal(size=s) / s[-2] ** 0.5) for k, s in shapes.items()}
    variables["head"] *= 8
    pictures = scenes(64, seed=9)[:, :, 2:18] / 64 - 2
    logits = Tokens(None).run(variables | {"bias": 0}, pictures)["logits"]
    return predictor_of(Tokens(variables | {"bias": -logits.mean(axis=0, keepdims=True)}))


def test_a_grid_of_tokens_is_a_map_and_its_class_token_is_left_alone():
    tap, value = Tap("block", grid=(2, 3)), np.arange(7.0).reshape(1, 7, 1)
    assert tap.as_map(value)[0, :, :, 0].tolist() == [[1, 2, 3], [4, 5, 6]]
    assert tap.with_map(value + 9, tap.as_map(value)).ravel().tolist() == [9, 1, 2, 3, 4, 5, 6]


@pytest.mark.slow
def test_a_token_network_is_repaired_stored_and_opened_again(tokens, tmp_path):
    rcjax.repair(tokens, scenes(200), "quarter-turns:90", out=tmp_path, effort="fast", budget=0.1)
    repaired, turned = rcjax.load(tmp_path, host=tokens), np.rot90(NEW, axes=(1, 2))
    wanted = tokens.predict(NEW).argmax(axis=1)
    before, after = (
        np.mean(m.predict(turned).argmax(axis=1) == wanted) for m in (tokens, repaired)
    )
    assert before < 0.5 < 0.8 < after
    assert repaired.detect(turned).count("rot90") >= 45
    assert repaired.features(turned, "block1").shape == (50, 17, WIDTH)


def test_lenses_on_tokens_bring_the_last_tokens_nearer_to_the_clean_ones(tokens):
    host, (first, last) = tokens.host, tokens.host.taps
    clean = np.float32(scenes(200)[:, :, 2:18])

    def error(lens):
        x = answer(host, host.variables, 255 - clean[:40]).features[first.name]
        found = host.run(host.variables, lens(x), after=first.name)[last.name]
        return 1 - np.corrcoef(found.ravel(), wanted[:40].ravel())[0, 1]

    wanted = answer(host, host.variables, clean).features[last.name]
    examples = 255 - clean[40:], np.asarray(wanted[40:])
    lenses = train_token_lenses(Workspace(), "Tokens", RestoredHost(host, host.variables), examples)
    assert error(lenses[first]) < error(lambda x: x) / 2


def test_a_token_networks_layers_are_measured(tokens):
    losses = rcjax.measures.consistency(tokens, NEW, images=8)["consistency"]
    assert list(losses) == ["block0", "block1", "logits"] and min(losses.values()) > 0


def test_a_plain_function_predicts_and_is_measured():
    model = predictor_of(Function(halves, ("up", "down")))
    assert model.predict([NEW, NEW[:, ::-1]]).argmax(axis=1).tolist() == [0] * 50 + [1] * 50
    flips = rcjax.measures.flip_rate(model, NEW, ["rot180", "dark"])["flip_rate"]
    assert flips == {"none": 0, "rot180": 1, "dark": 0}
    assert rcjax.repair(model, NEW, "dark", budget=0.1).report["changes"]["dark"]["after"] == 1


def test_a_host_without_a_head_gives_only_embeddings():
    model = predictor_of(Function(halves))
    np.testing.assert_allclose(model.embed(NEW), halves(NEW[:, :, 2:18] / 64 - 2), atol=1e-5)
    for use in (model.predict, lambda pictures: rcjax.measures.flip_rate(model, pictures)):
        with pytest.raises(rcjax.RcjaxError, match="no classes"):
            use(NEW)


def test_the_papers_lens_says_that_it_needs_a_residual_block(tokens):
    for host in (tokens.host, Function(halves, ("up", "down")), sketch_model().host):
        with pytest.raises(rcjax.RcjaxError, match="residual block, and this host has none"):
            make_method(rcjax.get_config("lenses"), host)


@pytest.mark.every_jax
@pytest.mark.parametrize("after", [None, "stage1", "stage2"])
@pytest.mark.parametrize("until", ["stage2", "stage3", None])
def test_a_stretch_in_pieces_gives_the_features_of_a_whole_one(after, until, monkeypatch):
    """The first map of at most 16 x 16 is that of stage 2."""
    monkeypatch.setattr("rcjax.hosts.host.piece_size", lambda *_: 2)
    network, fit = ResNet(3, 4, depths=(1,) * 4), Preprocessing(80, 80, (120,) * 3, (60,) * 3)
    host = NetworkHost(network, _resnet_variables(network), fit)
    shape = host.layer_shapes[after] if after else (80, 80, 3)
    x = np.random.default_rng(0).uniform(0, 255, (6, *shape)).astype(np.float32)

    def run(x, in_pieces):
        return OrderedDict(run_stretch(host, host.variables, x, after, until, in_pieces=in_pieces))

    whole, pieces = (jax.jit(run, static_argnums=1)(x, each) for each in (False, True))
    assert list(pieces) == list(whole)
    assert_trees_close(pieces, whole, 1e-4)


@functools.cache
def _resnet_variables(network):
    return jax.jit(network.init)(jax.random.key(0), np.zeros((1, 8, 8, 3)))
