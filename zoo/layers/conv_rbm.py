"""The convolutional restricted Boltzmann machine, with probabilistic max-pooling."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from zoo.layers.boltzmann import BoltzmannLayer
from zoo.layers.building import build_for, check_built
from zoo.layers.convolution import convolve_directly, convolved_sides
from zoo.types import Shape, Tensor

# A convolution wants about this many output channels to fill the processor's vectors.
_LANES = 16


@keras.saving.register_keras_serializable("layerwise")
class ConvRBM(BoltzmannLayer):
    """From (B, H, W, C) to the pooling units' probabilities (B, h, w, filters).

    Args:
        filters: The number of hidden maps.
        kernel_size: The side of a filter.
        pool_size: The side of a pooling block; 1 for none.
        visible: `binary` or `gaussian`.
        sigma: See `BoltzmannLayer`. It is kept in a weight, so that it can be annealed.
        padding: `valid`, as in the paper, or `same` for a hidden unit at every pixel.
        kernel_initializer: By default normal, with a deviation of 0.01.
    """

    def __init__(
        self,
        filters: int,
        kernel_size: int,
        pool_size: int = 2,
        visible: str = "binary",
        sigma: float = 1.0,
        padding: str = "valid",
        kernel_initializer: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(pool_size, visible, sigma, kernel_initializer, **kwargs)
        self.filters = filters
        self.kernel_size = kernel_size
        self.padding = padding

    def build(self, input_shape: Shape) -> None:
        size, channels = self.kernel_size, input_shape[-1]
        self._add_weights((size, size, channels, self.filters), (channels,))

    def up(self, visible: Tensor) -> Tensor:
        build_for(self, visible)
        visible, kernel = (ops.cast(x, self.compute_dtype) for x in (visible, self.kernel))
        return convolve_directly(visible, kernel, padding=self.padding)

    def down(self, hidden: Tensor) -> Tensor:
        check_built(self)
        hidden, kernel = (ops.cast(x, self.compute_dtype) for x in (hidden, self.kernel))
        return transposed_convolution(hidden, kernel, self.padding)

    @property
    def filter_shape(self) -> Shape:
        """The height, width and channels of a filter."""
        return tuple(self.kernel.shape[:-1])

    def placed_filters(self, pooled: np.ndarray) -> Tensor:
        """Return the sum of the filters, each placed at every position of its pooling block."""
        size = self.pooling.pool_size
        return transposed_convolution(pooled.repeat(size, axis=1).repeat(size, axis=2), self.kernel)

    def known_share(self, known: Tensor) -> Tensor:
        """Return how much of each pooling unit's field is known, given a mask (B, H, W, 1)."""
        field = ops.ones((self.kernel_size, self.kernel_size, 1, 1))
        seen, whole = (
            self.pooling.pooled(convolve_directly(each, field, padding=self.padding))
            for each in (known, ops.ones_like(known))
        )
        return seen / whole

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        lost = self.kernel_size - 1 if self.padding == "valid" else 0
        sides = (side and side - lost for side in input_shape[1:3])
        return self.pooling.compute_output_shape((input_shape[0], *sides, self.filters))

    def multiply_adds(self, shape: Shape) -> int:
        """The arithmetic of one pass upwards, for one picture."""
        sides = convolved_sides(shape, self.kernel_size, self.padding)
        return math.prod(sides) * math.prod(self.kernel.shape)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "filters": self.filters,
            "kernel_size": self.kernel_size,
            "pool_size": self.pooling.pool_size,
            "padding": self.padding,
        }


def transposed_convolution(hidden: Tensor, kernel: Tensor, padding: str = "valid") -> Tensor:
    """The adjoint of `ops.conv(v, kernel, padding=padding)`.

    Down to a picture's few channels, that is slow as it stands. So a strided convolution with
    shifted copies of the flipped kernel computes a whole tile of pixels as its channels.
    """
    size, _, channels, filters = kernel.shape
    tile = int((_LANES / channels) ** 0.5)
    if tile < 2:
        return ops.conv_transpose(hidden, kernel, padding=padding)
    _, height, width, _ = ops.shape(hidden)
    grown, before = (size - 1, size - 1) if padding == "valid" else (0, size // 2)
    rows, columns = (-(-(side + grown) // tile) for side in (height, width))
    margins = [
        (before, n * tile + size - 1 - before - s) for n, s in [(rows, height), (columns, width)]
    ]
    flipped = ops.pad(ops.flip(kernel, (0, 1)), [(tile - 1, tile - 1)] * 2 + [(0, 0)] * 2)
    shifts = np.arange(size + tile - 1)[:, None] - np.arange(tile) + tile - 1
    copies = ops.take(ops.take(flipped, shifts, axis=1), shifts, axis=0)
    copies = ops.transpose(copies, (0, 2, 5, 1, 3, 4))
    copies = ops.reshape(copies, (len(shifts), len(shifts), filters, tile * tile * channels))
    tiles = convolve_directly(ops.pad(hidden, [(0, 0), *margins, (0, 0)]), copies, strides=tile)
    tiles = ops.transpose(ops.reshape(tiles, (-1, columns, tile, tile * channels)), (0, 2, 1, 3))
    pixels = ops.reshape(tiles, (-1, rows * tile, columns * tile, channels))
    return pixels[:, : height + grown, : width + grown]
