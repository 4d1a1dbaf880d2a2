"""BatchNorm adaptation and TENT in PyTorch, on the photos that `benchmarks.field` has saved.

    python -m benchmarks.field.rivals resnet18.a1_in1k FIT_PHOTOS TEST_PHOTOS

It needs the extra "torch". Each rival adapts to the same 100 field photos, and is then frozen. For
each corruption its settings are those that agree best with the clean answers on 100 further photos,
which takes pairs that rcjax is not given.
"""

import argparse
import copy
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image

from benchmarks.field import photos
from benchmarks.measuring import remembered

_SIDE = 235
_FIELD_SHARES = 1.0, 0.85, 0.6  # Of the statistics. The rest are those that the model came with.
_TENT_RATE, _TENT_BATCH, _TENT_EPOCHS = 1e-3, 50, (1, 2, 4)


def pixels(files: Sequence[Path], name: str, first: int = 0) -> torch.Tensor:
    edit, margin = photos.corrupted([name], _SIDE), round((_SIDE - photos.SIDE) / 2)
    edited = [edit(np.asarray(Image.open(x).convert("RGB")), n) for n, x in enumerate(files, first)]
    x = np.stack(edited)[:, margin:, margin:][:, : photos.SIDE, : photos.SIDE] / np.float32(255)
    mean, std = map(torch.tensor, (timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD))
    return ((torch.from_numpy(x) - mean) / std).permute(0, 3, 1, 2)


def answers(model: Any, x: torch.Tensor) -> np.ndarray:
    with torch.no_grad():
        return torch.cat([model.eval()(some).argmax(1) for some in x.split(10)]).numpy()


def norms(model: Any) -> list[Any]:
    return [x for x in model.modules() if isinstance(x, torch.nn.BatchNorm2d)]


def with_statistics(model: Any, field: torch.Tensor, share: float) -> Any:
    model = copy.deepcopy(model).train()
    for norm in norms(model):
        norm.momentum = share
    with torch.no_grad():
        model(field)
    return model


def tent(model: Any, field: torch.Tensor) -> Iterator[Any]:
    """Lowers the entropy of the answers, by BatchNorm's scales and shifts alone."""
    model = copy.deepcopy(model).requires_grad_(False)
    trained = [x.requires_grad_() for norm in norms(model) for x in (norm.weight, norm.bias)]
    optimizer = torch.optim.Adam(trained, _TENT_RATE)
    for epoch in range(1, 1 + max(_TENT_EPOCHS)):
        for batch in field[torch.randperm(len(field))].split(_TENT_BATCH):
            logits = model.train()(batch)
            optimizer.zero_grad()
            (-logits.softmax(1) * logits.log_softmax(1)).sum(1).mean().backward()
            optimizer.step()
        if epoch in _TENT_EPOCHS:
            yield with_statistics(model, field, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("fit_photos", type=Path)
    parser.add_argument("test_photos", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/field/rivals"))
    given = parser.parse_args()
    host = timm.create_model(given.model, pretrained=True).to(memory_format=torch.channels_last)
    files, tests = photos.shuffled(given.fit_photos), photos.photos_in(given.test_photos)
    others, spare = files[: photos.FIELD_PHOTOS], files[-photos.FIELD_PHOTOS :]
    ids = timm.data.ImageNetInfo().label_names()
    labels = np.array([ids.index(x.parent.name) for x in tests])
    wanted = answers(host, pixels(spare, "none"))

    def scores(name: str) -> list[float]:
        torch.manual_seed(0)
        field, trial, test = (
            pixels(others, name, len(tests)),
            pixels(spare, name),
            pixels(tests, name),
        )
        row = []
        for models in (with_statistics(host, field, x) for x in _FIELD_SHARES), tent(host, field):
            best = max(models, key=lambda model: np.mean(answers(model, trial) == wanted))
            row += [100 * np.mean(answers(best, test) == labels).item()]
        return row

    print("| corruption | BatchNorm | TENT |")
    rows = {}
    for name in photos.CORRUPTIONS:
        rows[name] = remembered(given.out / given.model / f"{name}.json", scores, name)
        print(f"| {name} | {' | '.join(f'{x:.1f}' for x in rows[name])} |", flush=True)
    kinds = {"imitated": photos.IMITATED, "not imitated": photos.NOT_IMITATED, "all": list(rows)}
    for title, names in kinds.items():
        means = np.mean([rows[name] for name in names], axis=0)
        print(f"| mean, {title} | {' | '.join(f'{x:.1f}' for x in means)} |")


if __name__ == "__main__":
    main()
