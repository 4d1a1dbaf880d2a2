"""Reads an ONNX file, and weights that lie beside it, but nothing outside its folder."""

import hashlib
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError, Message

from rcjax.core.errors import RcjaxError
from rcjax.core.onnx_runtime import fold_constants

MAX_BYTES = 2**31 - 1  # Of one protocol buffer.
HALVES = onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16
_OLDEST_OPSET = 7
_IR_VERSION = 10  # `onnx` stamps files with versions that ONNX Runtime doesn't read yet.


def read_onnx(path: Path) -> onnx.ModelProto:
    """Reads a model, and inlines its external data and its own functions."""
    if path.stat().st_size > MAX_BYTES:
        raise RcjaxError("an ONNX file can't be over 2 GB. Save it with external data")
    try:
        model = onnx.load_model_from_string(path.read_bytes())
        model = onnx.inliner.inline_local_functions(model) if model.functions else model
    except (DecodeError, RuntimeError, onnx.checker.ValidationError) as error:
        raise RcjaxError(
            f"{path.name} is damaged, or is not an ONNX file; fetch it again"
        ) from error
    if not model.graph.output or not (opset := opset_of(model)):
        raise RcjaxError(f"{path.name} is cut short, or is not an ONNX file; fetch it again")
    if opset < _OLDEST_OPSET:
        raise RcjaxError(f"its opset is {opset}. Convert it to {_OLDEST_OPSET} or later")
    model.ir_version = min(model.ir_version, _IR_VERSION)
    for tensor in tensors_in(model):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            tensor.raw_data = _external(path, {x.key: x.value for x in tensor.external_data})
            tensor.ClearField("data_location")
            tensor.ClearField("external_data")
    return model


def read_folded(path: Path, image: str, shape: Sequence[int]) -> onnx.ModelProto:
    """Reads a model for one shape of input, with its constants folded by ONNX Runtime.

    That removes the arithmetic on shapes, so any of ONNX's operators may be used in it.
    """
    _to_float32(model := read_onnx(path))
    kind = next(x.type.tensor_type.elem_type for x in model.graph.input if x.name == image)
    del model.graph.input[:], model.graph.value_info[:]
    model.graph.input.append(onnx.helper.make_tensor_value_info(image, kind, shape))
    model.ir_version = _IR_VERSION  # Before version 4, weights had to be inputs too.
    with tempfile.TemporaryDirectory(prefix="rcjax-") as scratch:
        source, folded = Path(scratch, "source.onnx"), Path(scratch, "folded.onnx")
        onnx.save(model, source, save_as_external_data=True)
        fold_constants(source, folded)
        return read_onnx(folded)


def _to_float32(model: onnx.ModelProto) -> None:
    """Widens half precision, in which ONNX Runtime would spell out a Relu or a Softmax."""
    for part in _parts(model):
        if isinstance(part, onnx.TensorProto) and part.data_type in HALVES:
            widened = onnx.numpy_helper.to_array(part).astype("float32")
            part.CopyFrom(onnx.numpy_helper.from_array(widened, part.name))
        elif isinstance(part, onnx.TypeProto.Tensor) and part.elem_type in HALVES:
            part.elem_type = onnx.TensorProto.FLOAT
        elif isinstance(part, onnx.AttributeProto) and part.name == "to" and part.i in HALVES:
            part.i = onnx.TensorProto.FLOAT


def opset_of(model: onnx.ModelProto) -> int:
    return next((x.version for x in model.opset_import if x.domain in ("", "ai.onnx")), 0)


def weights_digest(model: onnx.ModelProto) -> str:
    """Hashes the tensors. This is part of a fingerprint, so no release may change it."""
    hashed = hashlib.sha256()
    for tensor in tensors_in(model):
        hashed.update(tensor.raw_data or tensor.SerializeToString(deterministic=True))
    return hashed.hexdigest()


def graph_digest(model: onnx.ModelProto) -> str:
    """Hashes the whole graph, without the metadata. No release may change this either."""
    hashed = hashlib.sha256()
    graph = model.graph
    for part in (*model.opset_import, *graph.input, *graph.node, *graph.initializer, *graph.output):
        hashed.update(part.SerializeToString(deterministic=True))
    return hashed.hexdigest()


def tensors_in(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    """Finds every tensor: among the weights, in an attribute, or in a branch."""
    return (part for part in _parts(model) if isinstance(part, onnx.TensorProto))


def _parts(message: Any) -> Iterator[Any]:
    yield message
    for field, value in [] if isinstance(message, onnx.TensorProto) else message.ListFields():
        if field.message_type:
            for inner in [value] if isinstance(value, Message) else value:
                yield from _parts(inner)


def _external(model: Path, place: dict[str, str]) -> bytes:
    name = str(place.get("location", "")).replace("\0", "")
    file = Path(os.path.realpath(model.parent / name))
    # In the hub's cache, a model and its data are both links into one other folder.
    is_near = file.is_relative_to(model.parent.resolve()) or file.parent == model.resolve().parent
    if Path(name).is_absolute() or ".." in Path(name).parts or not is_near:
        raise RcjaxError(
            f"it keeps weights in {name!r}, outside its own folder. Put them beside it"
        )
    if not file.is_file():
        raise RcjaxError(f"it keeps weights in {name!r}, which is missing. Put that file beside it")
    offset, length = place.get("offset") or "0", place.get("length") or "0"
    if not f"{offset}{length}".isdecimal() or int(offset) + int(length) > file.stat().st_size:
        raise RcjaxError(f"its weights in {name!r} are cut short; fetch that file again")
    with file.open("rb") as stream:
        stream.seek(int(offset))
        return stream.read(int(length) or -1)
