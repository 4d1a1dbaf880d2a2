import dataclasses
import functools

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

import rcjax
from rcjax.models.graph.graph import Graph
from rcjax.models.graph.network import Blueprint
from rcjax.models.graph.nodes import Node
from rcjax.papers.opening import open_host
from rcjax.papers.rccnn.finetuning import method as finetuning
from rcjax.papers.rccnn.finetuning.adapting import adapt
from rcjax.papers.rccnn.finetuning.scales import loss_scales, rescaled_steps
from rcjax.papers.rccnn.setup import make_method
from rcjax.papers.recipes import check_config
from rcjax.training.config.sections import make_optimizer
from rcjax.training.config.settings import update
from tests.helpers import assert_trees_close, random_batch
from tests.onnx_graphs import Sketchpad
from tests.papers.rccnn.finetuning.hosts import (
    HOSTS,
    import_convolutions,
    tuning_config,
)

NEW = ("a", "b")


@functools.cache
def host(kind):
    return open_host(HOSTS[kind])


def trained_layers(adapted):
    return {path[1].split("_")[0] for path in flatten_dict(adapted.trained)}


def assert_is_the_host(original):
    adapted = adapt(tuning_config("any"), original, classes=())
    x = np.random.default_rng(0).normal(size=(2, *original.preprocessing.blank_input().shape[1:]))
    _, features = jax.jit(adapted.network.apply)(adapted.kept, x)
    assert_trees_close(features, jax.jit(original.run)(original.variables, x), 1e-5)
    assert adapted.classes == original.classes


@pytest.mark.parametrize("kind", HOSTS)
def test_with_its_own_head_the_network_starts_as_the_host(kind):
    assert_is_the_host(host(kind))


def test_an_imported_graph_takes_another_size_unless_its_shapes_are_fixed(tmp_path):
    assert_is_the_host(convolutions := open_host(import_convolutions(tmp_path / "m")).in_jax())
    config = tuning_config("any", data__size=12)
    assert adapt(config, convolutions, NEW).preprocessing.size == 12
    with pytest.raises(rcjax.RcjaxError, match=r"another data.size.*import it again"):
        adapt(config, host("graph"), NEW)


@pytest.mark.parametrize("kind", ["vit", "graph"])
def test_si_changes_what_a_host_computes_and_adds_no_weights(kind):
    plain, si = (adapt(tuning_config(kind, variant=x), host(kind), ()) for x in ("plain", "si"))
    x, tap = random_batch(2, 16, 3).image / 100, host(kind).taps[0].name
    usual, changed = (jax.jit(each.network.apply)(each.kept, x)[1][tap] for each in (plain, si))
    assert si.trained == plain.trained and np.isfinite(changed).all()
    assert not np.allclose(usual, changed, atol=1e-3)


@pytest.mark.parametrize(
    ("kind", "variant"),
    [
        *(("resnet", variant) for variant in ("si", "ti")),
        *(("vit", variant) for variant in ("st", "ti", "shrink")),
        *(("graph", variant) for variant in ("si", "ti", "conv+fc")),
    ],
)
def test_each_variant_has_a_loss(kind, variant):
    config = tuning_config(kind, variant=variant, data__size=16, model__freeze_statistics=False)
    adapted, batch = adapt(config, host(kind), NEW), random_batch(2, 16, 3, classes=2)
    method = make_method(config, adapted.network, adapted.preprocessing)
    method = finetuning.fine_tuning(method, adapted)

    def loss(batch):
        frozen, key = {"host": host(kind).variables}, jax.random.key(0)
        return method.loss(method.init(key), frozen, batch, key)

    shares = jax.tree.map(lambda x: x[None], batch)
    found = jax.eval_shape(jax.vmap(loss, axis_name="devices"), shares)
    assert found.total.shape == (1, 2) and adapted.trained["params"]["logits"]["bias"].shape == (2,)
    assert set(found.updates.get("batch_stats", [])) == set(adapted.trained.get("batch_stats", []))
    assert ("localiser" in adapted.trained["params"]) == (variant == "st")


@pytest.mark.parametrize(
    ("freeze", "expected"),
    [("none", "stem stage1 stage2 stage3 stage4"), ("stage2", "stage3 stage4"), ("stage4", "")],
)
@pytest.mark.parametrize("statistics", [True, False])
def test_freezing_keeps_layers_and_statistics_out_of_training(freeze, expected, statistics):
    config = tuning_config("resnet", model__freeze=freeze, model__freeze_statistics=statistics)
    adapted = adapt(config, host("resnet"), NEW)
    assert trained_layers(adapted) == {*expected.split(), "logits"}
    moving = {name.split("_")[0] for name in adapted.trained.get("batch_stats", [])}
    assert moving == (set() if statistics else set(expected.split()))


@pytest.mark.parametrize("classes", [NEW, ()])
def test_by_default_the_statistics_stay_if_the_head_does(classes):
    adapted = adapt(tuning_config("resnet"), host("resnet"), classes)
    assert ("batch_stats" in adapted.trained) == bool(classes)


def test_frozen_layers_ignore_the_batch_in_training_and_the_others_do_not():
    config = tuning_config("resnet", model__freeze="stage1", model__freeze_statistics=False)
    adapted, x = adapt(config, host("resnet"), ()), random_batch(4, 40, 3).image / 100
    network = adapted.network.clone(axis_name=None)
    run = functools.partial(network.apply, mutable=["batch_stats"], until="stage2")
    ((_, training), _), ((_, usual), _) = (
        jax.jit(functools.partial(run, train=train))(adapted.kept, x) for train in (True, False)
    )
    assert_trees_close(training["stage1"], usual["stage1"], 1e-4)
    assert not np.allclose(training["stage2"], usual["stage2"], atol=0.01)


def test_a_graphs_statistics_and_divisors_are_never_trained():
    pad = Sketchpad()
    x = pad("BatchNormalization", pad("Div", "x", "divisor"), "gain", "bias", "mean", "variance")
    pad("Conv", x, "kernel")
    nodes = [Node(node.op_type, list(node.input), list(node.output), {}) for node in pad.nodes]
    shapes = dict.fromkeys(["divisor", "gain", "bias", "mean", "variance", "kernel"], (3,))
    assert Blueprint(Graph(nodes, [], {}, {}), shapes).fixed_weights() == {
        "divisor",
        "mean",
        "variance",
    }


def test_a_smaller_size_keeps_the_same_part_of_the_picture():
    fit = adapt(tuning_config("vit", data__size=8), host("vit"), NEW).preprocessing
    assert (fit.size, fit.crop, fit.short_side) == (8, 8, 9)
    assert fit.std == host("vit").preprocessing.std


@pytest.mark.parametrize("name", ["adam", "sgd", "ranger"])
def test_steps_follow_the_size_of_the_hosts_weights_and_of_a_new_heads_input(name):
    config = tuning_config("vit", optimizer__name=name)
    adapted = adapt(config, host("vit"), NEW)
    params = {"norm": {"scale": np.full(4, 5, "f")}, "logits": {"kernel": np.ones((100, 2), "f")}}

    def step(*rescaling):
        optimizer = make_optimizer(config.optimizer, 20, *rescaling)
        found = optimizer.update(params, optimizer.init(params), params)[0]
        return np.array([found["norm"]["scale"][0], found["logits"]["kernel"][0, 0]])

    for statistics, keeps_head, mean_square, ratios in [
        ({"batch_stats": 1}, False, 1, [0.5, 1]),
        ({}, False, 64, [0.1, 0.25]),
        ({}, True, 1, [0.03, 1]),
    ]:
        each = adapted._replace(trained={"params": params, **statistics}, keeps_head=keeps_head)
        np.testing.assert_allclose(
            step(rescaled_steps(each, 0.1, mean_square)) / step(), ratios, 1e-5
        )


@pytest.mark.parametrize(("classes", "logits"), [(NEW, 1), ((), 0.1)])
def test_losses_are_weaker_on_hidden_layers_and_under_a_head_that_stays(classes, logits):
    adapted = adapt(tuning_config("vit"), host("vit"), classes)
    expected = {"logits": logits, "pooled": logits / 40}
    assert loss_scales(adapted, {"pooled": 4}) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        ("resnet", {"model__freeze": "layer2"}, "Choose from: none, auto, stem, stage1"),
        ("vit", {"model__dtype": "bfloat16"}, "only with model.dtype=float32"),
        ("vit", {"data__size": 2}, "4 px or more"),
        ("workdir", {"data__size": 32}, "fit only 8 px"),
    ],
)
def test_what_a_host_cannot_do_is_explained(kind, settings, message):
    with pytest.raises(rcjax.RcjaxError, match=message):
        adapt(tuning_config(kind, **settings), host(kind), NEW)


def test_an_input_that_is_not_square_keeps_its_proportions_and_takes_no_baseline():
    steps = dataclasses.replace(host("resnet").preprocessing, size=(40, 60), crop=(32, 48))
    wide = dataclasses.replace(host("resnet"), preprocessing=steps)
    smaller = adapt(tuning_config("any", data__size=16), wide, NEW).preprocessing
    assert (smaller.fitted_size, smaller.input_size) == ((20, 30), (16, 24))
    with pytest.raises(rcjax.RcjaxError, match="ti needs a model with a square input"):
        adapt(tuning_config("any", variant="ti"), wide, NEW)


def test_a_host_without_a_head_needs_labels(tmp_path):
    headless = open_host(import_convolutions(tmp_path / "m", classes=0)).in_jax()
    assert adapt(tuning_config("any"), headless, NEW).trained["params"]["logits"][
        "kernel"
    ].shape == (12, 2)
    with pytest.raises(rcjax.RcjaxError, match="Give labelled photos"):
        adapt(tuning_config("any"), headless, ())


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("rccnn:finetune", {}, "Name the model to start from"),
        ("rccnn:finetune", {"model.pretrained": "m", "data.mean": 9}, "model decides data.mean"),
        ("rccnn", {"model.freeze": "stem"}, "Only a pretrained model can be frozen"),
        ("rccnn", {"data.size": None}, "data.size needs a value"),
        ("rccnn", {"eval.distortions": "blur:x"}, "Can't use eval.distortions: the strength"),
    ],
)
def test_keys_that_do_not_go_together_are_refused_without_the_host(name, settings, message):
    update(config := rcjax.get_config(name), settings)
    with pytest.raises(rcjax.RcjaxError, match=message):
        check_config(config)


@pytest.mark.parametrize("data", ["sample", "mnist", "cifar10", "imagenet"])
def test_the_variant_goes_with_every_data_set(data):
    config = rcjax.get_config(f"rccnn:{data},small,finetune")
    config.model.pretrained = "any"
    check_config(config)
    assert (
        config.data.size is None
        and config.data.source == rcjax.get_config(f"rccnn:{data}").data.source
    )
