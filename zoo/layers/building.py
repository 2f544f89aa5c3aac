"""Methods other than `call` that need a layer's weights, which exist only once it is built."""

import keras

from zoo.types import Tensor


def build_for(layer: keras.Layer, inputs: Tensor) -> None:
    """Build the layer for inputs like these, as its first call would, unless it is built."""
    if not layer.built:
        layer.build((None, *inputs.shape[1:]))


def check_built(layer: keras.Layer) -> None:
    """Raise a ValueError if the layer has no weights yet, where their shapes cannot be inferred."""
    if not layer.built:
        raise ValueError(
            f"{layer.name} ({type(layer).__name__}) has no weights yet, since it is not built. "
            "Call it on some inputs first, or call its `build` with their shape."
        )
