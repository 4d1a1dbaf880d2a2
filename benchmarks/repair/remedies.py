"""What a user could do about blur, noise and size instead of a repair. It needs rcjax[torch,sift].

    python -m benchmarks.repair.remedies timm/resnet18.a1_in1k FIT_PHOTOS TEST_PHOTOS --seconds 800

The filters and BatchNorm's statistics are told the change, which a repair is not. Fine-tuning makes
one model for all the changes. Every setting is chosen on the photos that a repair holds out.
"""

import argparse
import copy
import functools
import itertools
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import timm
import torch
from PIL import Image, ImageFilter

import rcjax
from benchmarks.measuring import remembered
from benchmarks.repair.__main__ import print_table
from benchmarks.repair.photos import changed_copies
from rcjax.changes.names import parse_changes
from rcjax.data.inputs import as_dataset
from rcjax.data.streaming import SkippedImages
from rcjax.hosts.classes import match_classes
from rcjax.repairing.examples import Variant, choose_examples

_BATCH, _FOR_STATISTICS = 8, 256
_RATES, _TRIAL_SHARE = (1e-4, 3e-4, 1e-3), 0.08  # The trials are not counted in its time.

Filter = Callable[[np.ndarray], np.ndarray]


def _pillow(kind: ImageFilter.Filter) -> Filter:
    return lambda picture: np.asarray(Image.fromarray(picture).filter(kind))


SHARPENERS = {
    f"unsharp {radius} px, {percent}%": _pillow(ImageFilter.UnsharpMask(radius, percent, 0))
    for radius, percent in [(1, 150), (1, 400), (2, 200), (2, 600), (3, 400), (2, 1200)]
}
DENOISERS: dict[str, Filter] = {
    "median 3": _pillow(ImageFilter.MedianFilter(3)),
    "Gaussian 0.7": _pillow(ImageFilter.GaussianBlur(0.7)),
    **{
        f"non-local means {h}": functools.partial(
            cv2.fastNlMeansDenoisingColored, h=h, hColor=20, searchWindowSize=11
        )
        for h in (5, 8, 12)
    },
}


class Lab:
    """The host in PyTorch, and its input for every photo, by the name of the change."""

    def __init__(self, given: argparse.Namespace) -> None:
        host = rcjax.load(given.model)
        self.fit, changes = host.preprocessing, parse_changes(given.against)
        self.network = timm.create_model(f"hf_hub:{given.model}", pretrained=True).eval()
        photos = as_dataset(given.fit_photos, exif=True)
        examples = choose_examples([], photos, changes, self.fit, 0, SkippedImages())

        def shown(indices: range, change: Any) -> np.ndarray:
            pictures = examples.stream(indices, lambda index: [(index, Variant(change))])
            return np.stack([picture for _, picture in pictures])

        self.held_out, self.train = (
            {name: shown(part, change) for name, change in ({"none": None} | changes).items()}
            for part in (examples.held_out, examples.training)
        )
        sets = changed_copies(
            given.test_photos, given.against, self.fit.scaled_side, given.out / "photos"
        )
        self.test = {
            name: np.stack([self.fit.fit(rcjax.read_image(file)) for file in each.files])
            for name, each in sets.items()
        }
        names = [Path(file).parent.name for file in sets["none"].files]
        self.labels = np.array(match_classes(names, host.classes))
        self.wanted = self.logits(self.network, self.held_out["none"])

    def tensor(self, squares: Any) -> Any:
        mean, std = np.array([self.fit.mean, self.fit.std], np.float32)
        x = (self.fit.centre_crop(squares) - mean) / std
        return torch.from_numpy(x).permute(0, 3, 1, 2)

    def logits(self, network: Any, squares: np.ndarray, batch: int = _BATCH) -> Any:
        with torch.no_grad():
            batches = np.split(squares, range(batch, len(squares), batch))
            return torch.cat([network(self.tensor(x)) for x in batches])

    def divergence(self, network: Any, squares: np.ndarray) -> float:
        return _divergence(self.logits(network, squares), self.wanted).item()

    def accuracy(self, network: Any, squares: np.ndarray) -> str:
        right = self.logits(network, squares).argmax(dim=1).numpy() == self.labels
        return f"{100 * right.mean():.1f}"


def _divergence(found: Any, wanted: Any) -> Any:
    return torch.nn.functional.kl_div(
        found.log_softmax(1), wanted.softmax(1), reduction="batchmean"
    )


def filtered(lab: Lab, name: str) -> str:
    filters = DENOISERS if name.startswith("noise") else SHARPENERS

    def through(key: str, squares: np.ndarray) -> np.ndarray:
        return np.stack([filters[key](x) for x in squares])

    best = min(
        filters, key=lambda key: lab.divergence(lab.network, through(key, lab.held_out[name]))
    )
    return f"{lab.accuracy(lab.network, through(best, lab.test[name]))} ({best})"


def with_new_statistics(lab: Lab, name: str) -> str:
    """They are blended with the old ones, as all of the new can be too much."""
    adapted, old = copy.deepcopy(lab.network), lab.network.state_dict()
    for module in adapted.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.reset_running_stats()
            module.momentum = None
    lab.logits(adapted.train(), lab.train[name][:_FOR_STATISTICS], batch=32)
    new = {k: x.clone() for k, x in adapted.state_dict().items() if "running" in k}

    def blended(share: float) -> Any:
        adapted.load_state_dict(old | {k: torch.lerp(old[k], x, share) for k, x in new.items()})
        return adapted.eval()

    best = min((0.25, 0.5, 1.0), key=lambda x: lab.divergence(blended(x), lab.held_out[name]))
    return f"{lab.accuracy(blended(best), lab.test[name])} ({best:.0%} new)"


def fine_tuned(lab: Lab, seconds: float) -> dict[str, str]:
    """Towards the host's logits and last map on the clean photo, with BatchNorm frozen."""
    start, clean = time.process_time(), lab.train["none"]
    maps = lab.logits(lab.network.forward_features, clean)
    left = seconds - (time.process_time() - start)

    def train(rate: float, seconds: float) -> Any:
        network, rng = copy.deepcopy(lab.network), np.random.default_rng(0)
        optimizer = torch.optim.AdamW(network.parameters(), fused=True)
        names, end = itertools.cycle(lab.train), time.process_time() + seconds
        while (share := (end - time.process_time()) / seconds) > 0:
            optimizer.param_groups[0]["lr"] = rate * min(share, 10 * (1 - share))
            batch = rng.choice(len(clean), _BATCH, replace=False)
            x = lab.tensor(np.stack([lab.train[next(names)][i] for i in batch]))
            found, wanted = network.forward_features(x), maps[batch]
            loss = _divergence(
                network.forward_head(found), lab.network.forward_head(wanted).detach()
            )
            optimizer.zero_grad()
            (loss + (found - wanted).square().mean() / wanted.square().mean()).backward()
            optimizer.step()
        return network

    def trial(rate: float) -> float:
        network = train(rate, _TRIAL_SHARE * seconds)
        return sum(lab.divergence(network, x) for x in lab.held_out.values())

    network = train(rate := min(_RATES, key=trial), left)
    return {name: lab.accuracy(network, x) for name, x in lab.test.items()} | {"rate": f"{rate:g}"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("fit_photos", type=Path)
    parser.add_argument("test_photos", type=Path)
    parser.add_argument("--against", default="blur,noise,third")
    parser.add_argument("--seconds", type=float, required=True, help="of one core, to fine-tune")
    parser.add_argument("--out", type=Path, default=Path("runs/repair"))
    given = parser.parse_args()
    torch.set_num_threads(1)  # Its time is then the same on a busy machine.
    lab, out = Lab(given), given.out / re.sub(r"\W+", "-", given.model) / given.against
    table = {
        title: {
            name: remembered(out / f"{remedy.__name__}-{name}.json", remedy, lab, name)
            for name in list(lab.test)[1:]
        }
        for title, remedy in {"filter": filtered, "BatchNorm": with_new_statistics}.items()
    }
    file = out / f"fine_tuned-{given.seconds:g}.json"
    print_table({"fine-tuned": remembered(file, fine_tuned, lab, given.seconds), **table})


if __name__ == "__main__":
    main()
