"""The two ways in for PyTorch's weights: into a network of our own, or else by way of ONNX."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from rcjax.core.errors import RcjaxError
from rcjax.core.sizes import Size
from rcjax.hosts.importers.checking import check_against
from rcjax.hosts.importers.imported import Imported
from rcjax.hosts.importers.native import Native, NotNativeError
from rcjax.hosts.importers.pytorch import has_pytorch, require_pytorch
from rcjax.hosts.importers.saved import SavedModel
from rcjax.hosts.importers.settings import Settings, SettingSources
from rcjax.hosts.network_host import NetworkHost

if TYPE_CHECKING:
    from rcjax.hosts.importers.pytorch.loading import TorchModel

# Builds the model in PyTorch. It is given our own form of the model if there is one, as that takes
# sizes that the weights weren't trained at.
Build = Callable[[Native | None], "TorchModel"]


def from_weights(
    model: SavedModel,
    sources: SettingSources,
    natively: Callable[[], Native],
    build: Build | None,
) -> Imported:
    """Imports the weights `natively` if it can. `build` is None if the architecture is unknown."""
    if (options := model.options).output:
        raise RcjaxError("only an ONNX file has named outputs, so it takes no --output")
    try:
        native = natively()
        side, sizes = native.network.trained_size, (sources.size, sources.own_size)
        if side and any(size.area == side**2 and not size.is_square for size in sizes):
            raise NotNativeError("its position embeddings may not form a square")
        if options.embedding and native.network.num_classes:
            raise NotNativeError("its last layer is to give the embedding")
    except NotNativeError as reason:
        if not build:
            raise RcjaxError(
                f"it doesn't name its architecture, and it isn't a plain ResNet ({reason}). Say "
                "which it is, as in: rcjax import FILE --arch convnext_tiny --out DIR"
            ) from reason
        require_pytorch(str(reason))
        from rcjax.hosts.importers.pytorch.tracing import import_module

        return import_module(build(None), sources, embedding=options.embedding)

    built, check = _for_checking(build if options.always_check else None, native)
    sources = sources.updated(usual=built.usual if built else {})
    if side:
        own = min(Size.of(sources.usual.get("size", 224)))
        resize = sources.usual.get("resize", own) * side // own
        sources = sources.updated(
            Settings(size=side) | sources.stated, {"size": side, "resize": resize}
        )
    fit, classes, task, origins = sources.resolve(native.channels, native.network.num_classes)
    host = NetworkHost(native.network, native.variables, fit, classes, task)
    if built:
        check = check_against(host, built.run, built.library)
    return Imported(host, origins, check=check)


def _for_checking(build: Build | None, native: Native) -> tuple["TorchModel | None", str]:
    """Builds the same model in PyTorch, or else says in a sentence why it can't."""
    if not build:
        return None, "Not checked against PyTorch, as that needs the architecture's name: --arch."
    if not has_pytorch():
        return None, "Not checked against PyTorch, which isn't installed."
    try:
        return build(native), ""
    except RcjaxError as error:
        return None, f"Not checked against PyTorch, where {str(error).removesuffix('.')}."
