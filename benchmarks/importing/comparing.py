"""What PyTorch, rcjax and ONNX Runtime each make of the same photos, and how quickly."""

import dataclasses
import functools
import statistics
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import onnxruntime
from PIL import Image

import rcjax
from rcjax.data.files import find_images
from rcjax.hosts.predictor import predictor_of

_PHOTOS, _TIMED, _ROUNDS, _BATCHES = 16, 64, 3, (1, 16)


def names() -> list[str]:
    from benchmarks.importing.sources import NAMES

    return NAMES


def _read(folder: str) -> list[np.ndarray]:
    paths = find_images([folder])
    return [rcjax.read_image(path) for path in paths[:: max(1, len(paths) // _PHOTOS)][:_PHOTOS]]


def record_pytorch(name: str, folder: str, scratch: Path) -> tuple[list[str], bool]:
    """Saves its outputs, and its own ONNX file for each batch. Returns `import`'s arguments."""
    import torch

    from benchmarks.importing.sources import open_source

    photos = [Image.fromarray(photo) for photo in _read(folder)]
    source = open_source(name, photos, scratch)
    inputs = torch.stack([source.prepare(photo) for photo in photos])
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        np.savez(scratch / "pytorch.npz", inputs=inputs, outputs=source.module(inputs))
        for batch in _BATCHES:
            file = scratch / f"theirs-{batch}.onnx"
            torch.onnx.export(
                source.module, (inputs[:batch],), file, opset_version=18, dynamo=False
            )
    return source.arguments, source.pretrained


def compare(folder: str, scratch: Path) -> dict[str, float]:
    export = _session(scratch / "ours.onnx")  # Only a process's first session sets the flushing.
    model, photos = rcjax.load(scratch / "model"), _read(folder)
    squares = np.stack([model.preprocessing.fit(photo) for photo in photos])
    with np.load(scratch / "pytorch.npz") as recorded:
        inputs, wanted = recorded["inputs"], recorded["outputs"]
    ours = jax.jit(lambda *given: model.apply(*given)[:2])(model.variables, np.float32(squares))
    answers = {"embedding": model.embed(photos[:7])}
    answers |= {"probabilities": model.predict(photos[:7])} if model.classes else {}
    gaps = [
        np.abs(export.run([name], {"image": squares[:batch]})[0] - answer[:batch]).max()
        for name, answer in answers.items()
        for batch in (1, 7)
    ]

    # No side is timed on decoding or resizing, which would hide the difference between them.
    fitted = dataclasses.replace(model.preprocessing, short_side=None)
    model = dataclasses.replace(model, preprocessing=fitted)
    assert model.host
    in_jax = dataclasses.replace(predictor_of(model.host.in_jax()), preprocessing=fitted)
    is_heavy = model.host.weight_count > 20e6
    count = _TIMED // 2 if is_heavy else _TIMED
    squares, inputs = (np.resize(x, (count, *x.shape[1:])) for x in (squares, inputs))
    jobs: dict[Any, Callable[[], Any]] = {
        name: functools.partial(each.predict if each.classes else each.embed, squares)
        for name, each in {"predict": model, "jax": in_jax}.items()
    }
    for batch in _BATCHES:
        theirs = _session(scratch / f"theirs-{batch}.onnx")
        jobs["theirs", batch], jobs["export", batch] = (
            _job(theirs, inputs, batch),
            _job(export, squares, batch),
        )
    seconds = _timed(jobs)
    runtime, exported = (min(seconds[side, n] for n in _BATCHES) for side in ("theirs", "export"))
    return {
        "from_pytorch": float(np.abs(ours[0 if model.classes else 1] - wanted).max()),
        "from_predict": float(max(gaps)),
        "runtime_ms": 1000 * runtime / count,
        "predict_ratio": seconds["predict"] / runtime,
        "jax_ratio": seconds["jax"] / runtime,
        "export_ratio": exported / runtime,
    }


def _session(file: Path) -> Any:
    """XLA takes denormal numbers for zero. Without that, a trained DenseNet is ten times slower."""
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    return onnxruntime.InferenceSession(file, options)


def _job(session: Any, inputs: np.ndarray, batch: int) -> Callable[[], Any]:
    name = session.get_inputs()[0].name
    return lambda: [session.run(None, {name: x}) for x in np.split(inputs, len(inputs) // batch)]


def _timed(jobs: dict[Any, Callable[[], Any]]) -> dict[Any, float]:
    """The jobs take turns, as the machine's speed drifts. Returns each one's median."""
    seconds: dict[Any, list[float]] = {key: [] for key in jobs}
    for _ in range(_ROUNDS):
        for key, job in jobs.items():
            if key in ("predict", "jax") and not seconds[key]:
                job()  # This compiles it.
            time.sleep(0.2)  # ONNX Runtime's threads spin for a while after a run.
            start = time.perf_counter()
            job()
            seconds[key].append(time.perf_counter() - start)
    return {key: statistics.median(each) for key, each in seconds.items()}
