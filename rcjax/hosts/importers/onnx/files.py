"""Reads an ONNX file, and weights that lie beside it, but nothing outside its folder."""

import copy
import functools
import hashlib
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError, Message

from rcjax.core.errors import RcjaxError
from rcjax.core.onnx_runtime import fold_constants

HALVES = onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16
_GRAPH = "model.onnx"
_MAX_BYTES = 2**31 - 1  # Of one protocol buffer.
_IR_VERSION = 10  # `onnx` stamps files with versions that ONNX Runtime doesn't read yet.


class OnnxFile(NamedTuple):
    """A model as it was saved.

    Attributes:
      contents: the bytes of its graph, and of any files of weights, by name.
      model: what they hold, with the weights and the model's own functions inlined.
    """

    contents: Mapping[str, bytes]
    model: onnx.ModelProto

    @classmethod
    def read(cls, path: Path) -> "OnnxFile":
        if path.stat().st_size > _MAX_BYTES:
            raise RcjaxError("an ONNX file can't be over 2 GB. Save it with external data")
        contents = {_GRAPH: path.read_bytes()}

        @functools.cache
        def fetch(name: str) -> bytes:
            contents[name] = _beside(path, name).read_bytes()
            return contents[name]

        return cls(contents, _parsed(contents[_GRAPH], fetch, path.name))

    @classmethod
    def of(cls, contents: Mapping[str, bytes]) -> "OnnxFile":
        return cls(contents, _parsed(contents[_GRAPH], contents.__getitem__, _GRAPH))


def _parsed(content: bytes, fetch: Callable[[str], bytes], name: str) -> onnx.ModelProto:
    try:
        model = onnx.load_model_from_string(content)
        model = onnx.inliner.inline_local_functions(model) if model.functions else model
    except (DecodeError, RuntimeError, onnx.checker.ValidationError) as error:
        raise RcjaxError(f"{name} is damaged, or is not an ONNX file; fetch it again") from error
    if not model.graph.output or not model.opset_import:
        raise RcjaxError(f"{name} is cut short, or is not an ONNX file; fetch it again")
    model.ir_version = min(model.ir_version, _IR_VERSION)
    for tensor in tensors_in(model):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            tensor.raw_data = _external(fetch, {x.key: x.value for x in tensor.external_data})
            tensor.ClearField("data_location")
            tensor.ClearField("external_data")
    return model


def folded(model: onnx.ModelProto, image: str, shape: Sequence[int]) -> onnx.ModelProto:
    """Copies a model for one shape of input, with its constants folded by ONNX Runtime.

    That removes the arithmetic on shapes, so any of ONNX's operators may be used in it.
    """
    _to_float32(model := copy.deepcopy(model))
    kind = next(x.type.tensor_type.elem_type for x in model.graph.input if x.name == image)
    del model.graph.input[:], model.graph.value_info[:]
    model.graph.input.append(onnx.helper.make_tensor_value_info(image, kind, shape))
    model.ir_version = _IR_VERSION  # Before version 4, weights had to be inputs too.
    with tempfile.TemporaryDirectory(prefix="rcjax-") as scratch:
        source, result = Path(scratch, "source.onnx"), Path(scratch, "folded.onnx")
        onnx.save(model, source, save_as_external_data=True)
        fold_constants(source, result)
        return OnnxFile.read(result).model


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


def _external(fetch: Callable[[str], bytes], place: dict[str, str]) -> bytes:
    name = Path(str(place.get("location", "")).replace("\0", "")).as_posix()
    content, offset, length = fetch(name), place.get("offset") or "0", place.get("length") or "0"
    if not f"{offset}{length}".isdecimal() or int(offset) + int(length) > len(content):
        raise RcjaxError(f"its weights in {name!r} are cut short; fetch that file again")
    return content[int(offset) : int(offset) + (int(length) or len(content))]


def _beside(model: Path, name: str) -> Path:
    file = Path(os.path.realpath(model.parent / name))
    # In the hub's cache, a model and its data are both links into one other folder.
    is_near = file.is_relative_to(model.parent.resolve()) or file.parent == model.resolve().parent
    if Path(name).is_absolute() or ".." in Path(name).parts or not is_near:
        raise RcjaxError(
            f"it keeps weights in {name!r}, outside its own folder. Put them beside it"
        )
    if not file.is_file():
        raise RcjaxError(f"it keeps weights in {name!r}, which is missing. Put that file beside it")
    return file
