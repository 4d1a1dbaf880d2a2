"""ImageNet-C's corruptions, as the package imagecorruptions-imaug makes them. They are only a test.

They are Hendrycks and Dietterich's, from "Benchmarking Neural Network Robustness to Common
Corruptions and Perturbations" (2019).
"""

import dataclasses
import importlib
import threading
from types import ModuleType

import numpy as np

from rcjax.changes.change import Change, OneOf
from rcjax.changes.degradation import scaled
from rcjax.core.errors import RcjaxError

CORRUPTIONS = (
    *("gaussian_noise", "shot_noise", "impulse_noise"),
    *("defocus_blur", "glass_blur", "motion_blur", "zoom_blur"),
    *("snow", "frost", "fog", "brightness"),
    *("contrast", "elastic_transform", "pixelate", "jpeg_compression"),
)
SEVERITIES = range(1, 6)

_PACKAGE, _LEAST_SIDE = "imagecorruptions", 32
_TAKE_A_SEED = "impulse_noise", "glass_blur"
_GLOBAL_GENERATOR = threading.Lock()  # The others draw from NumPy's.


@dataclasses.dataclass(frozen=True)
class Corruption(Change):
    """One corruption at one severity. It is made at the model's scale, and not resized again."""

    kind: str
    severity: int

    acts_on_photo = any_size = at_input_size = is_benchmark = True

    def on_photo(self, photo: np.ndarray, rng: np.random.Generator, side: int) -> np.ndarray:
        photo, seed = scaled(photo, max(side, _LEAST_SIDE)), int(rng.integers(2**31))
        options = {"seed": seed} if self.kind in _TAKE_A_SEED else {}
        generator = np.random.mtrand._rand
        with _GLOBAL_GENERATOR:
            users_state = generator.get_state()
            generator.seed(seed)
            try:
                return package().corrupt(photo, self.severity, self.kind, **options)
            finally:
                generator.set_state(users_state)


@dataclasses.dataclass(frozen=True)
class Grid(OneOf):
    """Every corruption at some severities. As a change, it gives each photo one of them."""

    choices: tuple[Corruption, ...]

    acts_on_photo = any_size = at_input_size = is_benchmark = True

    def describe(self) -> str:
        return "one of ImageNet-C's corruptions at random"


def package() -> ModuleType:
    try:
        return importlib.import_module(_PACKAGE)
    except ImportError as error:
        raise RcjaxError(
            f"ImageNet-C's corruptions are an optional extra, which can't be loaded ({error}). In "
            'the clone of rcjax, run: pip install ".[imagenet-c]"'
        ) from error


def _grid(name: str, severities: range) -> Grid:
    cells = (Corruption(f"{x}:{n}", x, n) for x in CORRUPTIONS for n in severities)
    return Grid(name, tuple(cells))


_NAMES = {"imagenet-c": SEVERITIES} | {f"imagenet-c:{n}": range(n, n + 1) for n in SEVERITIES}
GRIDS = {name: _grid(name, severities) for name, severities in _NAMES.items()}
