"""A PyTorch module as a host, by way of ONNX."""

import logging
import tempfile
import warnings
from pathlib import Path

import numpy as np
import torch

from rcjax.core.errors import RcjaxError
from rcjax.data.probes import probe_pictures
from rcjax.hosts.fingerprints import output_signature
from rcjax.hosts.importers.checking import check_against, first_line
from rcjax.hosts.importers.imported import Imported
from rcjax.hosts.importers.onnx.files import OnnxFile
from rcjax.hosts.importers.onnx.host import OnnxHost
from rcjax.hosts.importers.onnx.inputs import possible_inputs
from rcjax.hosts.importers.onnx.survey import survey
from rcjax.hosts.importers.pytorch.loading import TorchModel
from rcjax.hosts.importers.settings import SettingSources
from rcjax.hosts.importers.state_dicts import digest

logger = logging.getLogger(__name__)

_OPSET = 18


def import_module(built: TorchModel, sources: SettingSources, *, embedding: bool) -> Imported:
    """Converts a module to a graph, and checks that against it."""
    sources = sources.updated(built.stated, built.usual)
    shape = (1, built.channels, *sources.size)
    probes = probe_pictures(3, sources.size, built.channels).astype(np.float32) / 64 - 2
    outputs = np.stack([built.run(probe[None]) for probe in probes])
    has_head, width = built.has_head and not embedding, outputs[0].size
    if max(outputs.shape[1:]) != width:
        raise RcjaxError(f"it gives an array of {outputs.shape[2:]} for a picture, not a vector")
    fit, classes, task, origins = sources.resolve(built.channels, width * has_head)
    # Each release of PyTorch writes another graph, so that can't stand for the architecture.
    source = output_signature(outputs.reshape(-1, width)), digest(built.state)
    saved = exported(built.module, shape, "image", ["output"])
    outline = survey(saved.model, possible_inputs(saved.model.graph)[0], sources.size)
    whole = outline.structure([outline.source("output")])
    wiring = outline.wiring(whole, [whole.vector(whole.output)] * has_head)
    ports = outline.ports_for(wiring)
    host = OnnxHost(saved, wiring, ports, fit, classes, task, *source, is_converted=True)
    return Imported(host, origins, built.notes, check_against(host, built.run, built.library))


def exported(
    module: torch.nn.Module, shape: tuple[int, ...], image: str, outputs: list[str]
) -> OnnxFile:
    logger.info("Converting the model from PyTorch.")
    options = {"input_names": [image], "output_names": outputs, "opset_version": _OPSET}
    with tempfile.TemporaryDirectory(prefix="rcjax-") as scratch:
        file = Path(scratch, "model.onnx")
        try:
            with warnings.catch_warnings(action="ignore"):
                torch.onnx.export(module, (torch.zeros(shape),), file, verbose=False, **options)
        except torch.onnx.OnnxExporterError as error:
            raise RcjaxError(f"PyTorch can't export it to ONNX ({first_line(error)})") from error
        return OnnxFile.read(file)
