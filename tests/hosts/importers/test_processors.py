"""The pixels that a Transformers model gets where there is no Transformers to ask."""

import json

import numpy as np
import pytest
from PIL import Image

import rcjax
from rcjax.hosts.importers.processors import DEFAULTS
from tests.helpers import scenes
from tests.torch_in_numpy import MEAN, PROCESSOR, STD, TRANSFORMERS, TorchResNet, save

pytestmark = pytest.mark.usefixtures("without_pytorch")
PICTURE = Image.fromarray(scenes(1)[0]).resize((131, 90))
STATE = TorchResNet(False).transformers_state


def fit_of(folder, settings):
    return rcjax.load(save(folder, STATE, TRANSFORMERS, settings)).preprocessing


@pytest.mark.torch
@pytest.mark.parametrize("kind", DEFAULTS)
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"size": 45, "crop_size": 40},
        {"size": [45, 45], "crop_size": 40, "do_center_crop": True, "resample": 2},
        {"size": 45, "crop_size": 40, "do_normalize": True, "image_mean": MEAN, "image_std": STD},
        {"size": 45, "crop_size": 40, "do_rescale": False, "do_normalize": False},
    ],
)
def test_the_pixels_are_those_of_the_real_processor(tmp_path, kind, settings):
    import transformers

    if crops_twice := kind == "ConvNext" and "do_center_crop" in settings:
        settings = settings | {"size": 45}  # It takes only a short side.
    named = settings | {"image_processor_type": f"{kind}ImageProcessor"}
    processor = getattr(transformers, f"{kind}ImageProcessorPil")(**settings)
    wanted = np.moveaxis(processor(PICTURE, return_tensors="np")["pixel_values"], 1, -1)
    is_padded = kind == "MobileViT" and not settings
    if is_padded or crops_twice or wanted.shape[1] != wanted.shape[2]:
        with pytest.raises(rcjax.RcjaxError, match=f"can't follow its {kind} processor"):
            fit_of(tmp_path, named)
        return
    fit = fit_of(tmp_path, named)
    found = fit.normalise(fit.fit(np.asarray(PICTURE))[None])
    np.testing.assert_allclose(found, wanted, atol=1e-4, rtol=1e-5)


def test_each_processor_has_defaults_of_its_own(tmp_path):
    beit = fit_of(tmp_path, {"feature_extractor_type": "BeitFeatureExtractor", "size": 40})
    assert (beit.size, beit.squash, beit.mean) == (40, True, (127.5,) * 3)
    bit = fit_of(tmp_path, {"image_processor_type": "BitImageProcessorFast"})
    assert bit.mean == pytest.approx((122.77, 116.75, 104.09), abs=0.01)


def test_a_processor_may_squash_to_two_sides(tmp_path):
    size = {"height": 32, "width": 48}
    fit = fit_of(tmp_path, {"image_processor_type": "ViTImageProcessor", "size": size})
    wanted = PICTURE.resize((48, 32), Image.BILINEAR)
    np.testing.assert_array_equal(fit.fit(np.asarray(PICTURE)), wanted)


@pytest.mark.parametrize("is_alone", [True, False])
def test_the_joint_file_comes_first(tmp_path, is_alone):
    wanted = fit_of(tmp_path, PROCESSOR)
    save(tmp_path, STATE, TRANSFORMERS, PROCESSOR | {"size": 64})
    (tmp_path / "processor_config.json").write_text(json.dumps({"image_processor": PROCESSOR}))
    if is_alone:
        (tmp_path / "preprocessor_config.json").unlink()
    assert rcjax.load(tmp_path).preprocessing == wanted


@pytest.mark.parametrize(
    "change",
    [
        {"image_processor_type": "MyImageProcessor"},
        {"image_processor_type": "ViTImageProcessor"},  # It would keep the proportions.
        {"size": {"shortest_edge": 40, "longest_edge": 50}},
        {"size": {"height": 40, "width": 50}, "do_center_crop": True, "crop_size": 40},
        {"do_resize": False},
        {"do_pad": True},
    ],
)
def test_steps_that_cannot_be_followed_must_be_given(tmp_path, change):
    with pytest.raises(rcjax.RcjaxError, match=r"can't follow.*--resize or --squash"):
        fit_of(tmp_path, PROCESSOR | change)
    model = rcjax.import_model(tmp_path, tmp_path / "out", size=32, squash=True, mean=0, std=1)
    assert (model.preprocessing.scaled_side, model.preprocessing.std) == (32, (255,) * 3)
