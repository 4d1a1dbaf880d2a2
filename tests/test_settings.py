"""rcjax changes no setting of the program that imports it."""

import subprocess
import sys

import pytest

from tests.helpers import ROOT

PROGRAM = """
import contextlib, gc, logging, os, random, resource, signal, sys, warnings
import fsspec, jax, matplotlib, numpy as np, pillow_heif
import cv2, flax.linen, scipy.sparse, scipy.special  # What importing these does is their own.
from PIL import Image, ImageFile

Image.init()
resource.setrlimit(resource.RLIMIT_NOFILE, (256, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
pillow_heif.from_pillow(Image.new("RGB", (16, 16), "red")).save("red.heic")
jax.devices()


def settings():
    root, own = logging.getLogger(), logging.getLogger("rcjax")
    return {
        "Pillow": (Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES),
        "formats": (sorted(Image.OPEN), sorted(Image.SAVE), sorted(Image.EXTENSION)),
        "fsspec": repr(fsspec.config.conf),
        "jax": {name: repr(jax.config.values[name]) for name in flags},
        "environment": dict(os.environ),
        "warnings": list(warnings.filters),
        "logging": [(x.level, list(x.handlers), x.propagate) for x in (root, own)],
        "matplotlib": repr(dict(dict.items(matplotlib.rcParams))),
        "numpy": (np.geterr(), np.get_printoptions(), np.random.get_state()[1].tolist()),
        "random": random.getstate(),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "limits": (resource.getrlimit(resource.RLIMIT_NOFILE), sys.getrecursionlimit()),
        "process": (os.getcwd(), gc.isenabled(), list(sys.path), sys.stdout, sys.excepthook),
    }


def check(after):
    changed = [name for name, now in settings().items() if now != before[name]]
    assert not changed, f"{after} changed {changed}"


flags = list(jax.config.values)
before = settings()
import rcjax

assert rcjax.read_image("red.heic")[0, 0, 0] > 240
check("reading")
for name in rcjax.__all__:
    getattr(rcjax, name)
    check(name)
from tests.helpers import tiny_config

rcjax.train_and_evaluate(tiny_config(sys.argv[1], train__steps=2), "run")
check("training")
rcjax.export("run", "model.onnx")
rcjax.load("model.onnx").predict("red.heic")
check("exporting")
rcjax.audit("run", sys.argv[1], against=["blur"], out="report")
check("auditing")
with contextlib.suppress(rcjax.RcjaxError):
    rcjax.audit("run", "tfds:absent")
check("TFDS")
"""


@pytest.mark.slow
def test_using_the_library_leaves_the_programs_settings_alone(photos, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM, photos], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
