"""The unit of a pre-activation ResNet (He, Zhang, Ren and Sun, 2016)."""

import math
from typing import Any

import keras
from keras import ops

from zoo.layers import pooling
from zoo.layers.block import Block, GreedyBlock
from zoo.layers.convolution import apply_conv2d
from zoo.layers.normalization import BatchNorm
from zoo.types import Shape, Tensor


@keras.saving.register_keras_serializable("layerwise")
class ResidualUnit(Block):
    """x + conv(relu(norm(conv(relu(norm(x)))))). The shortcut averages, and adds channels of 0.

    Args:
        filters: The number of output channels, at least the input's.
        downsample: Whether a side S becomes ceil(S / 2).
        batch_norm: Without it, the convolutions have biases.
        activate_input: False where the input has just had its norm and ReLU.
        activate_output: Whether a norm and ReLU follow the sum, as the last unit's must.
        kernel_initializers: One for each convolution.
    """

    def __init__(
        self,
        filters: int,
        downsample: bool = False,
        batch_norm: bool = True,
        activate_input: bool = True,
        activate_output: bool = False,
        kernel_initializers: Any = ("he_normal", "he_normal"),
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.filters = filters
        self.downsample = downsample
        self.activate_input = activate_input
        self.activate_output = activate_output
        policy = self.dtype_policy

        def norm(wanted: bool, name: str) -> BatchNorm | None:
            return BatchNorm(dtype=policy, name=name) if wanted and batch_norm else None

        self.opening_norm = norm(activate_input, "opening_norm")
        first, second = ({"kernel_initializer": k, "dtype": policy} for k in kernel_initializers)
        stride = "stride" if downsample else "none"
        self.first = GreedyBlock(filters, stride, batch_norm, name="first", **first)
        self.second = keras.layers.Conv2D(
            filters, 3, padding="same", use_bias=not batch_norm, name="second", **second
        )
        self.closing_norm = norm(activate_output, "closing_norm")

    def build(self, input_shape: Shape) -> None:
        self.new_channels = self.filters - input_shape[-1]
        if self.new_channels < 0:
            raise ValueError(f"{self.name} has {self.filters} filters for {input_shape[-1]} maps.")
        output_shape = self.compute_output_shape(input_shape)
        for part in (self.opening_norm, self.first):
            if part is not None:
                part.build(input_shape)
        for part in (self.second, self.closing_norm):
            if part is not None:
                part.build(output_shape)

    def call(self, maps: Tensor, training: bool = False) -> Tensor:
        def activated(maps: Tensor, norm: BatchNorm | None) -> Tensor:
            return ops.relu(maps if norm is None else norm(maps, training=training))

        branch = activated(maps, self.opening_norm) if self.activate_input else maps
        branch = apply_conv2d(self.second, self.first(branch, training=training))
        if self.downsample:
            maps = pooling.average_pool(maps)
        if self.new_channels:
            maps = ops.pad(maps, [(0, 0)] * 3 + [(0, self.new_channels)])
        return (
            activated(maps + branch, self.closing_norm) if self.activate_output else maps + branch
        )

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return self.first.compute_output_shape(input_shape)

    def multiply_adds(self, shape: Shape) -> int:
        """Both convolutions' arithmetic for one picture."""
        cells = math.prod(self.compute_output_shape(shape)[1:3])
        return self.first.multiply_adds(shape) + cells * math.prod(self.second.kernel.shape)

    def get_config(self) -> dict[str, Any]:
        starts = (conv.kernel_initializer for conv in (self.first, self.second))
        return super().get_config() | {
            "filters": self.filters,
            "downsample": self.downsample,
            "batch_norm": self.first.norm is not None,
            "activate_input": self.activate_input,
            "activate_output": self.activate_output,
            "kernel_initializers": [keras.initializers.serialize(each) for each in starts],
        }
