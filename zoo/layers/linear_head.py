"""A linear classifier on a layer's averaged features."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from zoo.layers import refinements
from zoo.types import Shape, Tensor


@keras.saving.register_keras_serializable("layerwise")
class LinearHead(keras.layers.Layer):
    """Maps what a block gives to float32 logits (B, units), by an average and a linear layer.

    Args:
        units: The number of logits.
        grid: The side that maps are averaged to. Tokens (B, T, C) are averaged to one.
    """

    def __init__(self, units: int, grid: int = 1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units, self.grid = units, grid

    @classmethod
    def of(cls, kernel: np.ndarray, bias: np.ndarray, shape: Shape, **options: Any) -> LinearHead:
        """Return a head with these weights, for inputs of this shape."""
        head = cls(len(bias), **options)
        head.build(shape)
        head.set_weights([kernel, bias])
        return head

    def build(self, input_shape: Shape) -> None:
        shape = input_shape[0] if isinstance(input_shape[0], list | tuple) else input_shape
        width = shape[-1] * self.grid**2 if len(shape) == 4 else shape[-1]
        self.kernel = self.add_weight((width, self.units), "zeros", name="kernel", autocast=False)
        self.bias = self.add_weight((self.units,), "zeros", name="bias", autocast=False)

    def call(self, maps: Tensor) -> Tensor:
        return ops.matmul(pooled(maps, self.grid), self.kernel) + self.bias

    def multiply_adds(self, shape: Shape) -> int:
        """Its kernel's arithmetic for one picture."""
        return math.prod(self.kernel.shape)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return refinements.leading(input_shape)[0], self.units

    def compute_output_spec(self, maps: Tensor) -> keras.KerasTensor:
        return keras.KerasTensor((refinements.leading(maps).shape[0], self.units), "float32")

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"units": self.units, "grid": self.grid}


def pooled(maps: Tensor, grid: int) -> Tensor:
    """Return the float32 vectors (B, D) that a `LinearHead` reads of a block's output."""
    maps = ops.cast(refinements.leading(maps), "float32")
    if len(maps.shape) == 4 and grid > 1:
        return refinements.averaged(maps, grid)
    return ops.mean(maps, tuple(range(1, len(maps.shape) - 1))) if len(maps.shape) > 2 else maps
