"""A Transformers detector or segmenter as a host, by way of ONNX."""

import dataclasses
import json
from typing import Any

import numpy as np
import torch
import transformers

from rcjax.data.probes import probe_pictures
from rcjax.hosts.fingerprints import output_signature
from rcjax.hosts.importers.checking import check_against
from rcjax.hosts.importers.imported import Imported
from rcjax.hosts.importers.onnx.importer import import_onnx
from rcjax.hosts.importers.processors import literal_settings
from rcjax.hosts.importers.pytorch.loading import TorchModel
from rcjax.hosts.importers.pytorch.tracing import exported
from rcjax.hosts.importers.pytorch.transformers import building, loaded, processor_of
from rcjax.hosts.importers.saved import SavedModel
from rcjax.hosts.importers.settings import Settings, SettingSources
from rcjax.hosts.importers.state_dicts import digest


class _Outputs(torch.nn.Module):
    """Gives some of a model's outputs by name: each by itself, or flattened and `joined`."""

    def __init__(self, model: Any, names: list[str], *, joined: bool) -> None:
        super().__init__()
        self.model, self.names, self.joined = model, names, joined

    def forward(self, pixels: torch.Tensor) -> Any:
        output = self.model(pixel_values=pixels)
        tensors = tuple(output[name] for name in self.names)
        return torch.cat([x.flatten(1) for x in tensors], 1) if self.joined else tensors


def import_spatial(model: SavedModel, sources: SettingSources) -> Imported:
    with building():
        config = transformers.CONFIG_MAPPING[model.config["model_type"]].from_dict(
            dict(model.config)
        )
        network, _ = loaded(getattr(transformers, config.architectures[0]), config, model.state)
        processor = processor_of(model)
    described = json.loads(processor.to_json_string()) if processor else {}
    steps: Any = literal_settings(described | {"do_center_crop": False})
    # Such a processor keeps each photo's proportions, and a graph has one size.
    side = (described.get("size") or {}).get("shortest_edge")
    if side:
        steps = {key: x for key, x in steps.items() if key not in ("size", "resize", "squash")}
    sources = sources.updated(steps, Settings(size=side) if side else None)
    is_sized = "size" in sources.given or "size" in sources.stated

    names = ["logits", "pred_boxes"] if sources.box_layout else ["logits"]
    shape = 1, 3, *sources.size
    whole = _Outputs(network, names, joined=True).eval()
    built = TorchModel(whole, "Transformers", model.state, 3, True, Settings(), Settings())
    probes = probe_pictures(3, sources.size, 3).astype(np.float32) / 64 - 2
    signature = output_signature(np.concatenate([built.run(x[None]) for x in probes]))
    file = exported(_Outputs(network, names, joined=False).eval(), shape, "pixel_values", names)
    imported = import_onnx(file, model.options, sources)
    identity = {"architecture": signature, "source_digest": digest(model.state)}
    host: Any = imported.host
    host = dataclasses.replace(host, is_converted=True, **identity)
    origins: Any = {**imported.origins} | ({} if is_sized else {"size": "usual"})
    return Imported(host, origins, check=check_against(host, built.run, built.library))
