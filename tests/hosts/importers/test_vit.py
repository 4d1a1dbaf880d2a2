import numpy as np
import pytest
from PIL import Image
from scipy.special import softmax

import rcjax
from rcjax.hosts.host import Tap
from tests.helpers import scenes
from tests.torch_in_numpy import MEAN, STD, TorchViT, save

pytestmark = pytest.mark.usefixtures("without_pytorch")
PICTURE = scenes(1)[0, :, :16]
INPUT = {"input_size": [3, 16, 16], "crop_pct": 1.0, "mean": MEAN, "std": STD}
TIMM = {
    "architecture": "vit_tiny_patch16_224",
    "model_args": {"num_heads": 2},
    "pretrained_cfg": INPUT,
}
TRANSFORMERS = {"num_attention_heads": 2, "layer_norm_eps": 1e-6}
PROCESSOR = {"size": 16, "crop_size": 16, "image_mean": MEAN, "image_std": STD}


def head(name, inputs):
    weight = np.random.default_rng(0).normal(size=(3, inputs)).astype(np.float32)
    return weight, {f"{name}.weight": weight, f"{name}.bias": np.zeros(3, np.float32)}


@pytest.mark.parametrize(
    ("kind", "has_head"),
    [("timm", True), ("timm's dinov2", False), ("vit", True), ("dinov2", False), ("dinov2", True)],
)
def test_each_librarys_weights_compute_what_it_would(tmp_path, kind, has_head):
    reference = TorchViT(dino="dinov2" in kind)
    tokens = reference((PICTURE / 255 - MEAN) / STD)
    is_joined = kind == "dinov2" and has_head
    embedding = np.concatenate([tokens[0], tokens[1:].mean(0)]) if is_joined else tokens[0]
    weight, tensors = head("head" if "timm" in kind else "classifier", len(embedding))
    if "timm" in kind:
        state, config = reference.state, TIMM
    else:
        state = {
            f"{kind}." * has_head + name: x for name, x in reference.transformers_state.items()
        }
        config = TRANSFORMERS | {"model_type": kind}
    source = save(tmp_path, state | tensors if has_head else state, config, PROCESSOR)
    defaults = rcjax.import_model(source, tmp_path / "out").report["guessed"]
    assert defaults == ["classes", "output"] * has_head
    model = rcjax.load(tmp_path / "out")
    np.testing.assert_allclose(model.embed(PICTURE)[0], embedding, atol=1e-5)
    assert model.host.taps == tuple(Tap(name, (4, 4)) for name in ("tokens", "block1", "block2"))
    if has_head:
        np.testing.assert_allclose(
            model.predict(PICTURE)[0], softmax(weight @ embedding), atol=1e-5
        )


@pytest.mark.parametrize("size", [(10, 10), (27, 18)])
def test_any_size_resizes_the_positions_as_timm_does(tmp_path, size):
    """timm's antialiased bicubic filter is Pillow's."""

    def resize(grid):
        planes = (Image.fromarray(plane) for plane in np.moveaxis(grid, -1, 0))
        return np.dstack(
            [plane.resize((size[1] // 4, size[0] // 4), Image.BICUBIC) for plane in planes]
        )

    reference, picture = (
        TorchViT(dino=False),
        np.asarray(Image.fromarray(PICTURE).resize(size[::-1])),
    )
    model = rcjax.import_model(save(tmp_path, reference.state, TIMM), tmp_path / "out", size=size)
    wanted = reference((picture / 255 - MEAN) / STD, resize)[0]
    np.testing.assert_allclose(model.embed(picture)[0], wanted, atol=1e-5)
    assert model.host.taps[0].grid == (size[0] // 4, size[1] // 4)
    tokens = 1 + 4 * (4 * max(size) // min(size))  # The picture keeps its proportions.
    assert model.at_size(16).features(picture, "block2").shape == (1, tokens, 8)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (
            TIMM | {"architecture": "vit_base_patch16_clip_224"},
            "architecture is vit_base_patch16_clip",
        ),
        (TIMM | {"model_args": {"act_layer": "quick_gelu"}}, "act_layer"),
        (TIMM | {"global_pool": "avg"}, "before it averages"),
        (TIMM | {"model_args": {}}, "3 heads"),
        (TIMM | {"architecture": "vit_medium_patch16_224", "model_args": {}}, "width of 8 is not"),
        (TRANSFORMERS | {"model_type": "vit", "hidden_act": "relu"}, "hidden_act"),
    ],
)
def test_a_variant_that_its_weights_do_not_show_is_left_to_pytorch(tmp_path, config, message):
    with pytest.raises(rcjax.RcjaxError, match=f"{message}.*takes PyTorch"):
        rcjax.load(save(tmp_path, TorchViT(dino=False).state, config))
