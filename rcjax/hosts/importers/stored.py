"""The folder that `rcjax import` writes: import.json, and the arrays and the ONNX file it names."""

import contextlib
import dataclasses
import hashlib
import json
import tempfile
from pathlib import Path
from typing import Annotated, Any, NotRequired, TypedDict

import msgspec
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from rcjax.core.errors import RcjaxError
from rcjax.core.formats import Format
from rcjax.core.model_files import ATTACHMENT, IMPORT_ARRAYS, is_import
from rcjax.core.model_folders import ModelFolder
from rcjax.core.paths import as_path
from rcjax.core.schemas import edited_error, mismatch
from rcjax.data.preprocessing import Preprocessing
from rcjax.hosts.classes import Numbers, numbered
from rcjax.hosts.fingerprints import digest_of
from rcjax.hosts.graph_host import GraphHost
from rcjax.hosts.host import Host
from rcjax.hosts.importers.imported import Imported
from rcjax.hosts.importers.saved import Pair, PerChannel, Side
from rcjax.hosts.importers.settings import Filter, Origin
from rcjax.hosts.network_host import NetworkHost
from rcjax.hosts.tasks import TASKS
from rcjax.models.graph.graph import Graph
from rcjax.models.graph.nodes import Node
from rcjax.models.graph.operators import OPERATORS
from rcjax.models.graph.wiring import Wiring
from rcjax.models.resnet import ResNet
from rcjax.models.vit import ViT


class _Preprocessing(TypedDict):
    """The stored fields of a `Preprocessing`. `mean` and `std` are on the scale of 0 to 255."""

    size: Side | Pair
    short_side: Annotated[int, msgspec.Meta(ge=1)]
    squash: bool
    interpolation: Filter
    round_margin: bool
    exif: bool
    mean: PerChannel
    std: PerChannel
    bgr: bool
    letterbox: Annotated[int, msgspec.Meta(ge=0, le=255)] | None
    pads_evenly: bool


class _Format1(TypedDict):
    preprocessing: dict[str, Any]
    origins: dict[str, str]
    notes: list[str]
    classes: list[str]


class _Record(TypedDict):
    """The schema of import.json.

    `first_preprocessing` is that of an import in format 1, if the folder has ever held one. Repairs
    and galleries of that time don't record theirs, so the folder does it for them.
    `onnx` is the subfolder that holds the model's own file, from format 3 on.
    """

    source: str
    revision: str | None
    task: str
    preprocessing: _Preprocessing
    first_preprocessing: NotRequired[_Preprocessing]
    origins: dict[str, Origin]
    notes: list[str]
    check: str
    arrays: Annotated[str, msgspec.Meta(pattern=f"^{IMPORT_ARRAYS}$")]
    onnx: NotRequired[Annotated[str, msgspec.Meta(pattern=f"^{ATTACHMENT}$")]]
    classes: list[str]


def _with_task(record: Any) -> Any:
    """Upgrades format 1, which had only classes and embeddings, and noted dropped sigmoids."""
    if mismatch(record, _Format1):  # Left for the reader to report.
        return record
    notes = [note for note in record["notes"] if "a sigmoid of its own" not in note]
    task = "classes" if notes == record["notes"] else "labels"
    steps = record["preprocessing"] | {"exif": True, "bgr": False}
    origins = {key: "usual" if x == "guessed" else x for key, x in record["origins"].items()}
    return record | {
        "revision": None,
        "task": task if record["classes"] else "embedding",
        "preprocessing": steps,
        "first_preprocessing": steps,
        "origins": origins,
        "notes": notes,
    }


def _with_letterbox(record: Any) -> Any:
    """Upgrades format 3, in which no picture was padded."""
    for key in ("preprocessing", "first_preprocessing"):
        if isinstance(record.get(key), dict):
            record[key] = record[key] | {"letterbox": None, "pads_evenly": True}
    return record


_UPGRADES = {1: _with_task, 3: _with_letterbox}
FOLDER = ModelFolder("import", "weights", Format(4, _Record, upgrades=_UPGRADES))

# The network is JSON too. It lies among the arrays, as bytes, where it can't be edited by mistake.
_NETWORK = "network.json"
_VIT = ("depth", "heads", "hidden", "patch", "positions", "antialias", "leading", "layer_scale")
NATIVE: dict[str, tuple[Any, tuple[str, ...]]] = {
    "resnet": (ResNet, ("num_classes", "width", "depths", "bottleneck")),
    "vit": (ViT, ("num_classes", "width", *_VIT, "epsilon", "pooling")),
}


def can_store(host: Host) -> bool:
    natives = tuple(build for build, _ in NATIVE.values())
    is_native = isinstance(host, NetworkHost) and isinstance(host.network, natives)
    return is_native or bool(host.onnx) or isinstance(host, GraphHost)


def save_copy(folder: Path, host: Host) -> None:
    """Stores a host that is already open, and where it first came from."""
    source = host.name or "Python"
    revision = source.partition("@")[2] if source.startswith("hf:") else None
    if is_import(original := as_path(source)):
        record = FOLDER.read_record(original)
        source, revision = record["source"], record["revision"]
    save(folder, Imported(host, revision=revision), source)


def save(folder: Path, imported: Imported, source: str) -> None:
    host, fit = imported.host, imported.host.preprocessing
    arrays = {} if host.onnx else flatten_dict(host.variables, sep="/")
    network: dict[str, Any] = {
        "channels": fit.channels,
        "size": fit.size,
        "classes": len(host.classes),
        "task": host.task.name,
        "head": dataclasses.asdict(host.task),
    }
    origin = {
        "identity": host.source_digest,
        "architecture": host.architecture,
        "exported_from": host.exported_from,
    }
    if onnx := host.onnx:
        fields = "wiring", "ports", "outputs", "is_converted"
        network |= {"kind": "onnx", **origin, **{name: getattr(onnx, name) for name in fields}}
        contents = onnx.file.contents.items()
        network["files"] = {name: hashlib.sha256(x).hexdigest() for name, x in contents}
    elif isinstance(host, GraphHost):
        nodes, features, taps, settings = host.graph
        arrays |= {f"settings/{name}": x for name, x in settings.items()}
        network |= {"kind": "graph", **origin, "nodes": nodes, "features": features, "taps": taps}
    elif isinstance(host, NetworkHost):
        kind, names = next(
            (k, n) for k, (build, n) in NATIVE.items() if isinstance(host.network, build)
        )
        network |= {"kind": kind, "fields": {name: getattr(host.network, name) for name in names}}
    else:
        raise RcjaxError(f"{source} needs no importing. Give it as the MODEL of any command.")
    arrays[_NETWORK] = np.frombuffer(json.dumps(network).encode(), np.uint8)
    unnamed = {"classes": "usual"} if isinstance(host.classes, Numbers) and host.classes else {}
    record = {
        "source": source,
        "revision": imported.revision,
        "task": host.task.name,
        "preprocessing": {key: getattr(fit, key) for key in _Preprocessing.__annotations__},
        "origins": {**imported.origins, **unnamed},
        "notes": imported.notes,
        "check": imported.check,
    }
    with contextlib.suppress(RcjaxError, KeyError):
        record["first_preprocessing"] = FOLDER.read_record(folder)["first_preprocessing"]

    def record_for(file: str, attached: str | None) -> dict[str, Any]:
        parts = {"arrays": file, "onnx": attached} if attached else {"arrays": file}
        return record | parts | {"classes": host.classes}

    with tempfile.TemporaryDirectory(prefix="rcjax-") as scratch:
        for name, content in onnx.file.contents.items() if onnx else ():
            (path := Path(scratch, name)).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        FOLDER.save(folder, arrays, record_for, Path(scratch) if onnx else None)


def restore(folder: Path) -> Imported:
    record = FOLDER.read_record(folder)
    arrays = FOLDER.read_arrays(folder / record["arrays"])
    network = json.loads(arrays.pop(_NETWORK).tobytes())
    steps = _with_tuples(
        {key: record["preprocessing"][key] for key in _Preprocessing.__annotations__}
    )
    fit = Preprocessing(crop=steps["size"], **steps)
    classes, variables = tuple(record["classes"]), unflatten_dict(arrays, sep="/")
    if record["origins"].get("classes") == "usual" and classes == numbered(len(classes)):
        classes = Numbers(classes)
    _check_known({record["task"]} - set(TASKS), folder)
    task, network = TASKS[record["task"]], {"task": record["task"]} | network
    found: dict[str, list[Any]] = {
        "task": [task.name],
        "size": [fit.size],
        "channels": [fit.channels, len(fit.std)],
        "classes": [len(classes)],
    }
    for key in (
        key for key, values in found.items() if set(values) != {_with_tuples(network)[key]}
    ):
        raise edited_error(FOLDER.record_in(folder), f"its {key} should be {network[key]}")
    if network.get("head"):
        task = msgspec.convert(network["head"], type(task))
    host: Host
    if network["kind"] == "onnx":
        if "onnx" not in record:
            raise edited_error(FOLDER.record_in(folder), "it has no key onnx")
        part, digests = folder / record["onnx"], network["files"].items()
        contents = {name: FOLDER.read_attached(part / name, x) for name, x in digests}
        host = _onnx_host(contents, _with_tuples(network), fit, classes, task)
    elif network["kind"] == "graph":
        nodes = [Node(*node) for node in network["nodes"]]
        _check_known({node.operator for node in nodes} - set(OPERATORS), folder)
        graph = Graph(nodes, network["features"], network["taps"], variables.pop("settings", {}))
        architecture = _with_tuples(network).get("architecture") or digest_of(nodes)
        source = architecture, network["identity"], network.get("exported_from")
        host = GraphHost(graph, {"params": {}} | variables, fit, classes, task, *source)
    else:
        _check_known({network["kind"]} - set(NATIVE), folder)
        fields = _with_tuples(network["fields"])
        host = NetworkHost(NATIVE[network["kind"]][0](**fields), variables, fit, classes, task)
    host.is_reimported = record["preprocessing"] != record.get(
        "first_preprocessing", record["preprocessing"]
    )
    return Imported(host, *(record[key] for key in ("origins", "notes", "check", "revision")))


def _onnx_host(contents: dict[str, bytes], network: dict[str, Any], *settings: Any) -> Host:
    from rcjax.hosts.importers.onnx.files import OnnxFile  # ONNX takes a while to import.
    from rcjax.hosts.importers.onnx.host import OnnxHost
    from rcjax.hosts.importers.onnx.stretches import Port

    layout = msgspec.convert((network["wiring"], network["ports"]), tuple[Wiring, dict[str, Port]])
    keys = "architecture", "identity", "exported_from", "outputs", "is_converted"
    origin = (network[key] for key in keys)
    return OnnxHost(OnnxFile.of(contents), *layout, *settings, *origin)


def _with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(x) if isinstance(x, list) else x for key, x in fields.items()}


def _check_known(unknown: set[str], folder: Path) -> None:
    if unknown:
        raise RcjaxError(f"{folder} uses {min(unknown)}, from a later release. Upgrade rcjax.")
