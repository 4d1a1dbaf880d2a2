"""What is timed, and at what size. A job is a function of `ours` and of `pytorch`."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import materials


class Job(NamedTuple):
    function: str
    options: dict[str, Any]
    rough: bool = False  # Whether the sides may differ by 2%, and not only by 0.2%.
    compiles: bool = True  # Whether `torch.compile` has anything to do.


def against_pytorch(gpu: bool, photos: str, scratch: Path) -> dict[str, Callable[[], Job]]:
    """The most important come first. Calling one makes its files."""

    def step(network: str, on_cpu: int, on_gpu: int) -> Job:
        options = {"network": network, "batch_size": on_gpu if gpu else on_cpu}
        return Job("rccnn", options, rough=network == "resnet18")  # Rounding flips some ReLUs.

    # torchvision resizes a level off Pillow, so these are rough too.
    def loader(folder: str, batch_size: int, training: bool) -> Job:
        options = {"photos": folder, "batch_size": batch_size, "training": training}
        return Job("loader", options, rough=True, compiles=False)

    def predict(architecture: str) -> Job:
        model = materials.timm_model(scratch / architecture, architecture)
        return Job("predict", {"photos": photos, "model": model}, rough=True)

    camera = functools.partial(materials.camera_photos, scratch / "camera", photos)
    return {
        "resnet18": lambda: step("resnet18", 16, 128),
        "small": lambda: step("small", 64, 64),
        "lenses": lambda: Job("lenses", {"batch_size": 64 if gpu else 8}),
        "tac": lambda: Job("tac", {"shape": (32, 7, 7, 2048)}),
        "warp": lambda: Job("warp", {"shape": (64, 227, 227, 3)}),
        "alexnet": lambda: step("alexnet", 32, 256),
        "vit": lambda: step("vit", 8, 64),
        "predict-resnet18": lambda: predict("resnet18"),
        "predict-vit": lambda: predict("vit_small_patch16_224"),
        "loader": lambda: loader(photos, 32, training=True),
        "loader-scoring": lambda: loader(photos, 32, training=False),
        "loader-camera": lambda: loader(camera(), 4, training=True),
        "matmul": lambda: Job("matmul", {"side": 8192 if gpu else 2048}, compiles=False),
    }


def against_ourselves(
    jobs: dict[str, Callable[[], Job]], photos: str
) -> dict[str, tuple[Job, Job]]:
    steps = {name: jobs[name]() for name in ("small", "alexnet", "resnet18")}

    def changed(job: Job, **options: Any) -> tuple[Job, Job]:
        return job._replace(options=job.options | options), job

    return {
        "views/alexnet": (steps["alexnet"]._replace(function="two_views"), steps["alexnet"]),
        "fed/alexnet": changed(steps["alexnet"], photos=photos),
        **{f"{name}/plain": changed(job, variant="plain")[::-1] for name, job in steps.items()},
    }
