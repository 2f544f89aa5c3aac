"""A stack or a `zoo.Layerwise` as SavedModels, LiteRT or ONNX; and what every command shares."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from export.saving import save_layers

__all__ = ["save_layers"]


def __getattr__(name: str) -> Any:
    # It is imported on first use, so that a command's --help does not wait for TensorFlow.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from export import saving

    return getattr(saving, name)
