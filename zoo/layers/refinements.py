"""What a stack asks of a block or a head, with the right answer for any Keras layer.

A layer may refine each of these by a method of the same name. A block that is a functional model
may take and give a list of tensors, whose shapes are then a list too. The first is its map.
"""

import contextlib
import math
from typing import Any

import keras
import numpy as np
from keras import ops

from zoo.graphs import measuring
from zoo.layers import pooling
from zoo.layers.building import check_built
from zoo.layers.cloning import clone
from zoo.types import Shape, Tensor


def leading(given: Any) -> Any:
    """What a block gives, or its shape; or the first of them, where it gives a list."""
    return given[0] if isinstance(given, list) else given


def features(block: keras.Layer, maps: Tensor, grid: int) -> Tensor:
    """A block's output as vectors (B, D). By default, maps are averaged to a grid first."""
    if hasattr(block, "features"):
        return block.features(maps, grid)
    return averaged(leading(maps), grid)


def averaged(maps: Tensor, grid: int) -> Tensor:
    """Maps (B, H, W, C) averaged to a grid and flattened. Any other tensor is only flattened."""
    maps = pooling.average_to(maps, grid, grid) if len(maps.shape) == 4 else maps
    return ops.reshape(maps, (-1, math.prod(maps.shape[1:])))


def frozen(layer: keras.Layer) -> keras.Layer:
    """A copy for inference, with whatever the layer can fold folded."""
    return layer.frozen() if hasattr(layer, "frozen") else untrainable(layer)


def untrainable(layer: keras.Layer) -> keras.Layer:
    """A plain copy whose weights do not train."""
    check_built(layer)
    copy = clone(layer)
    copy.trainable = False
    return copy


def pixel_filters(block: keras.Layer) -> np.ndarray | None:
    """Return a first block's filters as pictures (N, H, W, 1 or 3), or None if it has none."""
    return block.pixel_filters() if hasattr(block, "pixel_filters") else None


def multiply_adds(layer: keras.Layer, shape: Shape | list[Shape]) -> int:
    """The arithmetic of a layer's kernels for one input. `shape` has a batch axis."""
    if hasattr(layer, "multiply_adds"):
        return layer.multiply_adds(shape)
    return measuring.cost_of(layer, _symbols(shape, batch=1)).multiply_adds


def output_shape(layer: keras.Layer, shape: Shape | list[Shape]) -> Any:
    """The shape that a layer gives for this one. The layer is built first, if it has not been."""
    if isinstance(layer, keras.Function):
        given = keras.tree.flatten(layer.compute_output_spec(_symbols(shape, batch=None)))
        return [each.shape for each in given] if len(given) > 1 else given[0].shape
    if type(layer).build is not keras.Layer.build:
        if not layer.built:
            layer.build(shape)
        with contextlib.suppress(NotImplementedError):
            return tuple(layer.compute_output_shape(shape))
    # A layer without a `build` makes its weights in its first call, even if it counts as built.
    return tuple(layer(keras.KerasTensor(shape)).shape)


def _symbols(shape: Shape | list[Shape], batch: int | None) -> Any:
    if isinstance(shape, list):
        return [_symbols(each, batch) for each in shape]
    return keras.KerasTensor((batch, *shape[1:]))
