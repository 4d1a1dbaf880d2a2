"""Tiny hosts of each kind, and a config that fine-tunes one in seconds."""

import onnx

import rcjax
from tests.helpers import ROOT, tiny_config
from tests.onnx_graphs import save_classifier

STORED = ROOT / "tests/stored"
HOSTS = {kind: STORED / f"import-{kind}-1" for kind in ("resnet", "vit", "graph")}
HOSTS["workdir"] = STORED / "workdir-1"

SHORT = {
    "optimizer.learning_rate": 0.05,
    "train.steps": 20,
    "train.batch_size": 8,
    "train.log_every": 5,
    "train.checkpoint_every": 10,
    "eval.distortions": "RTS",
}


def import_convolutions(folder, classes=5, width=16):
    """The stored graph is a transformer, which takes one size. This one takes any."""
    file, scale = save_classifier(folder.with_suffix(".onnx"), classes=classes), (0.5,) * 3
    model = onnx.load(file)
    model.graph.input[0].type.tensor_type.shape.dim[3].dim_value = width
    onnx.save(model, file)
    rcjax.import_model(file, out=folder, mean=scale, std=scale, embedding=not classes)
    return folder


def tuning_config(host, source="unread", variant="fc", **settings):
    base = {**SHORT, "model.pretrained": str(HOSTS.get(host, host))}
    return tiny_config(source, f"rccnn:finetune,{variant}", base=base, **settings)
