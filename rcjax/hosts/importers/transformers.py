"""A model as Hugging Face Transformers saves it."""

from typing import Annotated, Any, TypedDict

from msgspec import Meta

from rcjax.core.model_files import CONFIG
from rcjax.hosts.importers import saved
from rcjax.hosts.importers.imported import Imported
from rcjax.hosts.importers.native import Native, NotNativeError, require
from rcjax.hosts.importers.processors import PROCESSOR, processor_setup
from rcjax.hosts.importers.resnet_weights import import_resnet
from rcjax.hosts.importers.routes import from_weights
from rcjax.hosts.importers.settling import Parties, Setup
from rcjax.hosts.importers.vit_weights import import_vit

_PROCESSORS = {"resnet": "ConvNext", "vit": "ViT", "dinov2": "Bit", "dinov2_with_registers": "Bit"}


class _Config(TypedDict, total=False):
    model_type: str
    architectures: list[str] | None
    id2label: dict[Annotated[str, Meta(pattern=r"^\d+$")], str] | None
    num_attention_heads: saved.Side | list[int]
    layer_norm_eps: float


def open_transformers(model: saved.SavedModel) -> Imported | None:
    if "model_type" not in model.config:
        return None

    def build(parties: Parties, native: Native | None) -> Any:
        from rcjax.hosts.importers.pytorch.transformers import build_transformers

        return build_transformers(model, parties)

    return from_weights(model.choices, transformers_parties(model), lambda: _natively(model), build)


def transformers_parties(model: saved.SavedModel) -> Parties:
    saved.check_schema(config := model.config, _Config, CONFIG)
    processor = _PROCESSORS.get(config.get("model_type", ""), "")
    stated = processor_setup(model.read_json(PROCESSOR), processor)
    usual = Setup(size=size) if isinstance(size := config.get("image_size"), int) else Setup()
    if names := config.get("id2label"):
        # Transformers calls the classes LABEL_0 and so on when it isn't told their names.
        are_made_up = all(name == f"LABEL_{index}" for index, name in names.items())
        (usual if are_made_up else stated)["classes"] = [names[i] for i in sorted(names, key=int)]
    return model.parties(stated, usual)


def _natively(model: saved.SavedModel) -> Native:
    config, key = model.config, model.choices.key
    if (kind := config["model_type"]) not in _PROCESSORS:
        raise NotNativeError(f"its architecture is {(config.get('architectures') or [kind])[0]}")
    if kind == "resnet":
        require(
            config,
            hidden_act=["relu"],
            downsample_in_first_stage=[False],
            downsample_in_bottleneck=[False],
        )
        return import_resnet(model.state, key)
    require(config, hidden_act=["gelu"], use_swiglu_ffn=[False])
    return import_vit(
        *(model.state, key),
        heads=config.get("num_attention_heads", 12),
        epsilon=config.get("layer_norm_eps", 1e-12 if kind == "vit" else 1e-6),
        antialias=kind == "dinov2_with_registers",
        pooling="token" if kind == "vit" else "both",
    )
