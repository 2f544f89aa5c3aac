"""The dense restricted Boltzmann machine."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from zoo.layers.boltzmann import BoltzmannLayer
from zoo.layers.building import build_for, check_built
from zoo.types import Shape, Tensor


@keras.saving.register_keras_serializable("layerwise")
class RBM(BoltzmannLayer):
    """From vectors (B, D) to (B, units), or from maps (B, H, W, C) to (B, 1, 1, units).

    Args:
        units: The number of hidden units.
        visible: `binary` or `gaussian`.
        sigma: See `BoltzmannLayer`. It is kept in a weight, so that it can be annealed.
        kernel_initializer: By default normal, with a deviation of 0.01.
    """

    fully_connected = True

    def __init__(
        self,
        units: int,
        visible: str = "binary",
        sigma: float = 1.0,
        kernel_initializer: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(1, visible, sigma, kernel_initializer, **kwargs)
        self.units = units

    def build(self, input_shape: Shape) -> None:
        self._add_weights((math.prod(input_shape[1:]), self.units), tuple(input_shape[1:]))

    def up(self, visible: Tensor) -> Tensor:
        build_for(self, visible)
        flat = ops.reshape(ops.cast(visible, self.compute_dtype), (-1, self.kernel.shape[0]))
        sent = ops.matmul(flat, ops.cast(self.kernel, self.compute_dtype))
        return ops.reshape(sent, (-1, *self.compute_output_shape(visible.shape)[1:]))

    def down(self, hidden: Tensor) -> Tensor:
        check_built(self)
        flat = ops.reshape(ops.cast(hidden, self.compute_dtype), (-1, self.units))
        sent = ops.matmul(flat, ops.transpose(ops.cast(self.kernel, self.compute_dtype)))
        return ops.reshape(sent, (-1, *self.visible_bias.shape))

    @property
    def filter_shape(self) -> Shape:
        """The shape of the whole input."""
        return tuple(self.visible_bias.shape)

    def placed_filters(self, pooled: np.ndarray) -> Tensor:
        """Return the sum of the filters, each weighted by its unit."""
        return self.down(pooled)

    def known_share(self, known: Tensor) -> Tensor:
        """Return 1, since a dense layer takes all of its input as given."""
        return ops.ones((1, 1, 1, 1))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], *[1] * (len(input_shape) - 2), self.units

    def multiply_adds(self, shape: Shape) -> int:
        """The kernel's arithmetic for one picture."""
        return math.prod(self.kernel.shape)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"units": self.units}
