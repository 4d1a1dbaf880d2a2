"""Against Transformers' own decoding. These need the extra: pytest -m torch."""

import numpy as np
import pytest
from PIL import Image

import rcjax
from tests.detectors import blocks

pytestmark = pytest.mark.torch
PHOTO = Image.fromarray(blocks(1)[0][0])
SIZE = {"height": 64, "width": 96}


def through_both(network, processor, folder):
    import torch

    for part in (network.eval(), processor):
        part.save_pretrained(folder / "source")
    rcjax.import_model(folder / "source", folder / "mine")
    rcjax.export(folder / "mine", folder / "served.onnx", drop_in=True)
    with torch.no_grad():
        output = network(pixel_values=processor(PHOTO, return_tensors="pt")["pixel_values"])
    return rcjax.load(folder / "served.onnx").predict(PHOTO, min_score=0)[0], output


def test_a_detector_gives_the_boxes_that_transformers_does(tmp_path):
    import torch
    import transformers

    torch.manual_seed(0)
    widths = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.YolosConfig(
        num_hidden_layers=1,
        image_size=[64, 96],
        num_detection_tokens=5,
        num_labels=3,
        initializer_range=0.2,
        **widths,
    )
    processor = transformers.YolosImageProcessorPil(size=SIZE)
    found, output = through_both(transformers.YolosForObjectDetection(config), processor, tmp_path)
    (wanted,) = processor.post_process_object_detection(output, 0, [PHOTO.size[::-1]])
    order = wanted["scores"].argsort(descending=True)
    assert found.classes.tolist() == wanted["labels"][order].tolist()
    np.testing.assert_allclose(found.scores, wanted["scores"][order], atol=2e-3)
    np.testing.assert_allclose(
        found.corners, wanted["boxes"][order].numpy().clip(0, 2 * PHOTO.size), atol=0.5
    )


def test_a_segmenter_gives_the_mask_that_transformers_does(tmp_path):
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.SegformerConfig(
        depths=[1] * 4, decoder_hidden_size=16, num_labels=3, initializer_range=0.2
    )
    processor = transformers.SegformerImageProcessorPil(size=SIZE)
    network = transformers.SegformerForSemanticSegmentation(config)
    found, output = through_both(network, processor, tmp_path)
    (wanted,) = processor.post_process_semantic_segmentation(output, [PHOTO.size[::-1]])
    assert len(np.unique(found)) > 1 and np.mean(found == wanted.numpy()) > 0.9
