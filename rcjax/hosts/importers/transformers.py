"""A model as Hugging Face Transformers saves it."""

from typing import Annotated, Any, TypedDict

from msgspec import Meta

from rcjax.core.model_files import CONFIG
from rcjax.hosts.importers import saved
from rcjax.hosts.importers.detectors import spatial_head
from rcjax.hosts.importers.imported import Imported
from rcjax.hosts.importers.native import Native, NotNativeError, require
from rcjax.hosts.importers.processors import check_is_followed, processor_settings
from rcjax.hosts.importers.pytorch import require_pytorch
from rcjax.hosts.importers.resnet_weights import import_resnet
from rcjax.hosts.importers.settings import Settings, SettingSources
from rcjax.hosts.importers.vit_weights import import_vit
from rcjax.hosts.importers.weights import from_weights

_NATIVE = ("resnet", "vit", "dinov2", "dinov2_with_registers")


class _Config(TypedDict, total=False):
    model_type: str
    architectures: list[str] | None
    id2label: dict[Annotated[str, Meta(pattern=r"^\d+$")], str] | None
    num_attention_heads: saved.Side | list[int]
    layer_norm_eps: float


def open_transformers(model: saved.SavedModel) -> Imported | None:
    if "model_type" not in model.config:
        return None
    if head := spatial_head(model.config):
        require_pytorch(f"its task is {head['task']}")
        from rcjax.hosts.importers.pytorch.spatial import import_spatial

        return import_spatial(model, transformers_sources(model))

    def build(native: Native | None) -> Any:
        from rcjax.hosts.importers.pytorch.transformers import build_transformers

        return build_transformers(model)

    return from_weights(model, transformers_sources(model), lambda: _natively(model), build)


def transformers_sources(model: saved.SavedModel) -> SettingSources:
    saved.check_schema(config := model.config, _Config, CONFIG)
    usual = Settings(size=size) if isinstance(size := config.get("image_size"), int) else Settings()
    names = {int(index): name for index, name in (config.get("id2label") or {}).items()}
    in_order = [names[index] for index in sorted(names)]
    if sorted(names) != list(range(len(names))) and not model.options.legacy:
        in_order = []  # Nothing says which output has which of the numbers.
    if model.options.legacy and in_order and "classes" not in model.head_settings(in_order):
        usual["classes"] = in_order
    return model.sources(
        processor_settings(model) | model.head_settings(in_order) | spatial_head(config), usual
    )


def _natively(model: saved.SavedModel) -> Native:
    config = model.config
    if (kind := config["model_type"]) not in _NATIVE:
        raise NotNativeError(f"its architecture is {(config.get('architectures') or [kind])[0]}")
    check_is_followed(model, processor_settings(model))
    if kind == "resnet":
        require(
            config,
            hidden_act=["relu"],
            downsample_in_first_stage=[False],
            downsample_in_bottleneck=[False],
        )
        return import_resnet(model.state, model.options)
    require(config, hidden_act=["gelu"], use_swiglu_ffn=[False])
    return import_vit(
        *(model.state, model.options),
        heads=config.get("num_attention_heads", 12),
        epsilon=config.get("layer_norm_eps", 1e-12 if kind == "vit" else 1e-6),
        antialias=kind == "dinov2_with_registers",
        pooling="token" if kind == "vit" else "both",
    )
