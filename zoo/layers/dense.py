"""A fully connected layer of a stack."""

import math
from typing import Any

import keras
from keras import ops

from zoo.layers.block import Block
from zoo.types import Shape, Tensor


@keras.saving.register_keras_serializable("layerwise")
class DenseBlock(Block):
    """Dense and ReLU on the whole map: (B, H, W, C) to (B, 1, 1, units)."""

    def __init__(self, units: int, kernel_initializer: Any = "he_normal", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        options = {"kernel_initializer": kernel_initializer, "dtype": self.dtype_policy}
        self.dense = keras.layers.Dense(units, "relu", name="dense", **options)

    def build(self, input_shape: Shape) -> None:
        self.dense.build((None, math.prod(input_shape[1:])))

    def call(self, maps: Tensor) -> Tensor:
        units = self.dense(ops.reshape(maps, (-1, math.prod(maps.shape[1:]))))
        return ops.reshape(units, (-1, 1, 1, self.dense.units))

    def features(self, maps: Tensor, grid: int) -> Tensor:
        return super().features(maps, 1)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], 1, 1, self.dense.units

    def multiply_adds(self, shape: Shape) -> int:
        """The kernel's arithmetic for one picture."""
        return math.prod(self.dense.kernel.shape)

    def get_config(self) -> dict[str, Any]:
        start = keras.initializers.serialize(self.dense.kernel_initializer)
        return super().get_config() | {"units": self.dense.units, "kernel_initializer": start}
