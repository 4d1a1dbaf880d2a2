"""A PyTorch module as a host, by way of ONNX."""

import contextlib
import logging
import os
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from rcjax.core.errors import RcjaxError
from rcjax.data.probes import probe_pictures
from rcjax.hosts.fingerprints import output_signature
from rcjax.hosts.graph_host import GraphHost
from rcjax.hosts.importers.checking import check_against
from rcjax.hosts.importers.imported import Imported
from rcjax.hosts.importers.onnx.files import read_onnx
from rcjax.hosts.importers.onnx.freezing import freeze
from rcjax.hosts.importers.pytorch.loading import TorchModel, one_line
from rcjax.hosts.importers.settings import SettingSources
from rcjax.hosts.importers.state_dicts import digest
from rcjax.models.graph.graph import assemble
from rcjax.models.graph.structure import Structure

logger = logging.getLogger(__name__)

_OPSET = 18


def import_module(built: TorchModel, sources: SettingSources, *, embedding: bool) -> Imported:
    """PyTorch's older exporter is five times quicker, and its newer one knows more operators."""
    sources = sources._replace(
        stated=sources.stated | built.stated, usual=sources.usual | built.usual
    )
    shape = (1, built.channels, *sources.size)
    probes = probe_pictures(3, sources.size, built.channels).astype(np.float32) / 64 - 2
    outputs = [built.run(probe[None]) for probe in probes]
    output = outputs[0]
    has_head = built.has_head and not embedding
    if max(output.shape) != output.size:
        raise RcjaxError(f"it gives an array of {output.shape[1:]} for a picture, not a vector")
    fit, classes, task, origins = sources.resolve(built.channels, output.size * has_head)
    # Each release of PyTorch writes another graph, so that can't stand for the architecture.
    source = output_signature(np.reshape(outputs, (len(probes), -1))), digest(built.state)
    logger.info("Converting the model from %s.", built.library)

    def convert(*, dynamo: bool) -> Imported:
        with tempfile.TemporaryDirectory(prefix="rcjax-") as scratch:
            _export(built.module, shape, file := Path(scratch, "model.onnx"), dynamo=dynamo)
            frozen = freeze(read_onnx(file), "image", shape, ["output"])
        structure = Structure(frozen.nodes, frozen.shapes, frozen.outputs[0])
        graph, weights = assemble(
            structure, frozen.constants, "image", channels_first=True, has_head=has_head
        )
        host = GraphHost(graph, {"params": weights}, fit, classes, task, *source)
        return Imported(host, origins, built.notes, check_against(host, built.run, built.library))

    with contextlib.suppress(RcjaxError):
        return convert(dynamo=False)
    return convert(dynamo=True)


def _export(module: torch.nn.Module, shape: tuple[int, ...], file: Path, *, dynamo: bool) -> None:
    names = {"input_names": ["image"], "output_names": ["output"]}
    try:
        with _silenced():
            example = (torch.zeros(shape),)
            torch.onnx.export(
                module, example, str(file), opset_version=_OPSET, dynamo=dynamo, **names
            )
    except MemoryError:
        raise
    except Exception as error:  # Each exporter has errors of its own.
        raise RcjaxError(f"PyTorch can't export it to ONNX ({one_line(error)})") from error


@contextlib.contextmanager
def _silenced() -> Iterator[None]:
    """The exporters print whole graphs, from C++ too, and a CSV may be going to standard output."""
    sys.stdout.flush()
    kept, level = os.dup(1), logging.root.manager.disable
    with Path(os.devnull).open("w") as nowhere, contextlib.redirect_stdout(nowhere):
        os.dup2(nowhere.fileno(), 1)
        logging.disable(logging.WARNING)
        try:
            with warnings.catch_warnings(action="ignore"):
                yield
        finally:
            logging.disable(level)
            os.dup2(kept, 1)
            os.close(kept)
