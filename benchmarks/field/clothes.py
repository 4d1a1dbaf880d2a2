"""A classifier of clothes, and photos that are made dim, warm and shaken without rcjax.

    python -m benchmarks.field.clothes CLOTHES

CLOTHES is Alexey Grigorev's clothing-dataset-small. It needs the extra "torch". The classifier is a
linear head on a ResNet-18, and comes to rcjax as an ONNX file. The field photos are 100 from the
validation split, and the test split is scored.
"""

import argparse
import csv
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.field import photos
from benchmarks.measuring import measure_rcjax, remembered
from scripts.make_field_photos import spoiled

_TRAINING_PHOTOS = 1500


def train(folder: Path, classes: list[str], file: Path) -> None:
    import timm
    import torch

    torch.manual_seed(0)
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(224, crop_pct=1.0)
    files = photos.shuffled(folder)[:_TRAINING_PHOTOS]
    with torch.no_grad():
        x = torch.cat([model(transform(Image.open(f).convert("RGB"))[None]) for f in files])
    y, head = torch.tensor([classes.index(f.parent.name) for f in files]), torch.nn.Linear(512, 10)
    optimizer = torch.optim.Adam(head.parameters(), 0.01, weight_decay=1e-3)
    for _ in range(500):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(head(x), y).backward()
        optimizer.step()
    torch.onnx.export(torch.nn.Sequential(model, head).eval(), torch.zeros(1, 3, 224, 224), file)


def accuracy(model: Path, folder: Path, file: Path) -> float:
    if not file.exists():
        measure_rcjax("predict", model, folder, "--out", file)
    rows = csv.DictReader(file.read_text().splitlines())
    return 100 * np.mean([x["class_name"] == Path(x["path"]).parent.name for x in rows]).item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("clothes", type=Path)
    parser.add_argument("--split", default="test", help="the one to score")
    parser.add_argument("--out", type=Path, default=Path("runs/clothes"))
    given = parser.parse_args()
    data, out = given.clothes, given.out
    field = photos.shuffled(data / "validation")[: photos.FIELD_PHOTOS]
    tests = [x for x in photos.photos_in(data / given.split) if x not in field]
    photos.save_edited(field, spoiled, out / "field", len(tests))
    photos.save_edited(tests, spoiled, out / given.split / "spoiled")
    photos.save_edited(tests, lambda photo, _: photo, out / given.split / "clean")

    if not (host := out / "host").exists():
        classes = sorted(x.name for x in (data / "train").iterdir())
        train(data / "train", classes, out / "model.onnx")
        scale = "--mean", "0.485,0.456,0.406", "--std", "0.229,0.224,0.225"
        names = "--classes", data / "train"
        measure_rcjax("import", out / "model.onnx", "--size", 224, *scale, *names, "--out", host)
    command = "repair", host, data / "train", "--like", out / "field", "--out", out / "repair"
    remembered(out / "fit.json", measure_rcjax, *command)

    scores = {
        (model, kind): accuracy(out / model, folder, folder.with_name(f"{model}-{kind}.csv"))
        for model in ("host", "repair")
        for kind in ("clean", "spoiled")
        for folder in [out / given.split / kind]
    }
    for (model, kind), score in scores.items():
        print(f"{model} on {len(tests)} {kind} photos: {score:.1f}")
    lost = scores["host", "clean"] - scores["host", "spoiled"]
    print(f"won back: {(scores['repair', 'spoiled'] - scores['host', 'spoiled']) / lost:.0%}")


if __name__ == "__main__":
    main()
