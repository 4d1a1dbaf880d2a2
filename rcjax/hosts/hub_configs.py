"""The schemas of the JSON files that timm and Transformers save, as far as rcjax reads them."""

from typing import Annotated, Literal, TypedDict

from msgspec import Meta

from rcjax.core.counts import MAX_SIDE

_Side = Annotated[int, Meta(ge=1, le=MAX_SIDE)]
_Share = Annotated[float, Meta(ge=0.1, le=2)]
_PerChannel = Annotated[list[float], Meta(min_length=1, max_length=3)]


class _TimmInput(TypedDict, total=False):
    input_size: tuple[int, _Side, _Side]
    mean: _PerChannel
    std: _PerChannel
    crop_pct: _Share
    interpolation: Literal["nearest", "bilinear", "bicubic", "box", "hamming", "lanczos"]


class TimmConfig(_TimmInput, total=False):
    """Older files have the input's keys at the top."""

    pretrained_cfg: _TimmInput
    label_names: list[str] | dict[str, str]
    label_descriptions: dict[str, str]


class TransformersConfig(TypedDict, total=False):
    architectures: list[str] | None
    id2label: dict[Annotated[str, Meta(pattern=r"^\d+$")], str]


class _Size(TypedDict, total=False):
    shortest_edge: _Side | None


class ProcessorConfig(TypedDict, total=False):
    size: _Side | _Size
    image_mean: _PerChannel
    image_std: _PerChannel
    crop_pct: _Share | None
    resample: Literal[0, 1, 2, 3, 4, 5]
