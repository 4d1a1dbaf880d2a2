"""The two ways in for PyTorch's weights: into a network of our own, or else by way of ONNX."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from rcjax.core.errors import RcjaxError
from rcjax.hosts.importers.checking import check_against
from rcjax.hosts.importers.imported import Imported
from rcjax.hosts.importers.native import Native, NotNativeError
from rcjax.hosts.importers.options import ImportOptions
from rcjax.hosts.importers.pytorch import has_pytorch, require_pytorch
from rcjax.hosts.importers.settings import Settings, SettingSources
from rcjax.hosts.network_host import NetworkHost

if TYPE_CHECKING:
    from rcjax.hosts.importers.pytorch.loading import TorchModel

# Builds the model in PyTorch, at the size that the sources say. It is told of our own form of the
# model if there is one, as that takes sizes that the weights weren't trained at.
Build = Callable[[SettingSources, Native | None], "TorchModel"]


def from_weights(
    options: ImportOptions,
    sources: SettingSources,
    natively: Callable[[], Native],
    build: Build | None,
) -> Imported:
    """Without `build`, the architecture isn't known, and so there is nothing to check against."""
    if options.output:
        raise RcjaxError("only an ONNX file has named outputs, so it takes no --output")
    try:
        native = natively()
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

        return import_module(build(sources, None), sources, embedding=options.embedding)

    built, check = _for_checking(build if options.always_check else None, sources, native)
    sources = sources._replace(usual=sources.usual | built.usual) if built else sources
    if side := native.network.trained_size:
        own = sources.usual.get("size", 224)
        resize = sources.usual.get("resize", own) * side // own
        sources = sources._replace(
            stated=Settings(size=side) | sources.stated,
            usual=sources.usual | {"size": side, "resize": resize},
        )
    fit, classes, task, origins = sources.resolve(native.channels, native.network.num_classes)
    host = NetworkHost(native.network, native.variables, fit, classes, task)
    if built:
        check = check_against(host, built.run, built.library)
    return Imported(host, origins, check=check)


def _for_checking(
    build: Build | None, sources: SettingSources, native: Native
) -> tuple["TorchModel | None", str]:
    """The same model in PyTorch, or else a sentence on why there is none."""
    if not build:
        return None, "Not checked against PyTorch, as that needs the architecture's name: --arch."
    if not has_pytorch():
        return None, "Not checked against PyTorch, which isn't installed."
    try:
        return build(sources, native), ""
    except RcjaxError as error:
        return None, f"Not checked against PyTorch, where {str(error).partition('. ')[0]}."
