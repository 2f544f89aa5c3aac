"""The unit of greedy training: one convolution with what surrounds it."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from zoo.layers import pooling, refinements
from zoo.layers.building import check_built
from zoo.layers.convolution import convolve, convolved_sides
from zoo.layers.normalization import BatchNorm
from zoo.types import Shape, Tensor

_BEFORE_CONV = {
    "invertible": pooling.space_to_depth,
    "max": pooling.max_pool,
    "average": pooling.average_pool,
}
DOWNSAMPLINGS = ("none", *_BEFORE_CONV, "stride", "max_after")


class Block(keras.layers.Layer):
    """A layer from maps (B, H, W, C) to maps, with the `refinements` that a subclass may change."""

    def features(self, maps: Tensor, grid: int) -> Tensor:
        """The block's maps, averaged to a grid and flattened."""
        return refinements.averaged(maps, grid)

    def frozen(self) -> Block:
        """A copy for inference."""
        return refinements.untrainable(self)


@keras.saving.register_keras_serializable("layerwise")
class GreedyBlock(Block):
    """Downsampling, convolution, batch norm and ReLU: (B, H, W, C) to (B, h, w, filters).

    Args:
        filters: The number of output channels.
        downsample: How a side S becomes ceil(S / 2), if it does. `invertible`, `max` and
            `average` act on the input, and `stride` in the convolution. `max_after` pools the
            convolution's output, which leaves batch norm a quarter of the work; that batch norm
            has no gamma, since a negative one could not be folded across the maximum.
        batch_norm: Whether to normalise before the ReLU.
        use_bias: Whether the convolution has a bias; by default, when there is no batch norm.
        batch_norm_scale: Whether batch norm learns gamma.
        kernel_size: The side of the kernel.
        padding: `same` or `valid`.
        kernel_initializer: As in `keras.layers.Conv2D`.
    """

    def __init__(
        self,
        filters: int,
        downsample: str = "none",
        batch_norm: bool = True,
        use_bias: bool | None = None,
        batch_norm_scale: bool = True,
        kernel_size: int = 3,
        padding: str = "same",
        kernel_initializer: Any = "he_normal",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if downsample not in DOWNSAMPLINGS:
            raise ValueError(f"`downsample` must be one of {DOWNSAMPLINGS}; got {downsample!r}.")
        self.filters = filters
        self.downsample = downsample
        self.use_bias = not batch_norm if use_bias is None else use_bias
        self.batch_norm_scale = batch_norm_scale and downsample != "max_after"
        self.kernel_size = kernel_size
        self.padding = padding
        self.kernel_initializer = keras.initializers.get(kernel_initializer)
        self.norm = None
        if batch_norm:
            self.norm = BatchNorm(self.batch_norm_scale, dtype=self.dtype_policy, name="norm")

    def build(self, input_shape: Shape) -> None:
        self.input_channels = input_shape[-1]
        channels = input_shape[-1] * (4 if self.downsample == "invertible" else 1)
        shape = (self.kernel_size, self.kernel_size, channels, self.filters)
        self.kernel = self.add_weight(shape, self.kernel_initializer, name="kernel", autocast=False)
        self.bias = None
        if self.use_bias:
            self.bias = self.add_weight((self.filters,), "zeros", name="bias", autocast=False)
        if self.norm is not None:
            self.norm.build(self.compute_output_shape(input_shape))

    def call(self, maps: Tensor, training: bool = False) -> Tensor:
        if self.downsample in _BEFORE_CONV:
            maps = _BEFORE_CONV[self.downsample](maps)
        pool = pooling.max_pool if self.downsample == "max_after" else lambda maps: maps
        if training and self.trainable:
            maps = pool(self._convolve(maps, self.kernel, self.bias, relu=False))
            return (
                ops.relu(maps) if self.norm is None else self.norm(maps, training=True, relu=True)
            )
        # ReLU commutes with the maximum, and in this order it fuses into the convolution.
        return pool(self._convolve(maps, *self._folded_weights(), relu=True))

    def frozen(self) -> GreedyBlock:
        """A copy for inference, with batch norm folded into its kernel and bias."""
        check_built(self)
        weights = [weight for weight in self._folded_weights() if weight is not None]
        changes = {"batch_norm": False, "use_bias": len(weights) == 2, "trainable": False}
        block = GreedyBlock.from_config(
            self.get_config() | changes | {"kernel_initializer": "zeros"}
        )
        block.build((None, None, None, self.input_channels))
        block.set_weights(weights)
        return block

    def pixel_filters(self) -> np.ndarray | None:
        """Return the filters as pictures (N, H, W, C), if they have 1 or 3 channels."""
        if self.kernel.shape[2] not in (1, 3):
            return None
        return ops.convert_to_numpy(self.kernel).transpose(3, 0, 1, 2)

    def _folded_weights(self) -> tuple[Tensor, Tensor | None]:
        if self.norm is None:
            return self.kernel, self.bias
        factor, offset = self.norm.affine()
        return self.kernel * factor, offset if self.bias is None else self.bias * factor + offset

    def _convolve(self, maps: Tensor, kernel: Tensor, bias: Tensor | None, relu: bool) -> Tensor:
        def finish(sums: Tensor) -> Tensor:
            sums = sums if bias is None else sums + ops.cast(bias, self.compute_dtype)
            return ops.relu(sums) if relu else sums

        return convolve(maps, kernel, 2 if self.downsample == "stride" else 1, self.padding, finish)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        def length(side: int | None) -> int | None:
            if self.downsample in _BEFORE_CONV:
                side = pooling.halved(side)
            if self.padding == "valid" and side is not None:
                side -= self.kernel_size - 1
            return pooling.halved(side) if self.downsample in ("stride", "max_after") else side

        batch, height, width, _ = input_shape
        return batch, length(height), length(width), self.filters

    def multiply_adds(self, shape: Shape) -> int:
        """The convolution's arithmetic for one picture, by the direct method."""
        sides = self.compute_output_shape(shape)[1:3]
        if self.downsample == "max_after":
            sides = convolved_sides(shape, self.kernel_size, self.padding)
        return math.prod(sides) * math.prod(self.kernel.shape)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "filters": self.filters,
            "downsample": self.downsample,
            "batch_norm": self.norm is not None,
            "use_bias": self.use_bias,
            "batch_norm_scale": self.batch_norm_scale,
            "kernel_size": self.kernel_size,
            "padding": self.padding,
            "kernel_initializer": keras.initializers.serialize(self.kernel_initializer),
        }
