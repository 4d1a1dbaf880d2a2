"""Builds rcjax/hosts/imagenet_classes.txt: each ImageNet class's WordNet id and words.

The ids come with TFDS, and the words from the config of microsoft/resnet-50.
"""

import importlib.resources
import json
from pathlib import Path

from huggingface_hub import hf_hub_download

from rcjax.hosts.classes import IMAGENET_CLASSES


def main() -> None:
    table = importlib.resources.files("tensorflow_datasets") / "datasets/imagenet2012/labels.txt"
    config = json.loads(Path(hf_hub_download("microsoft/resnet-50", "config.json")).read_bytes())
    ids = table.read_text().split()
    lines = [f"{wnid} {config['id2label'][str(i)]}\n" for i, wnid in enumerate(ids)]
    IMAGENET_CLASSES.write_text("".join(lines))


if __name__ == "__main__":
    main()
