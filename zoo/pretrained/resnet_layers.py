"""The layers of an ImageNet ResNet, with batch norm folded into the convolutions."""

import math
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from zoo.layers.convolution import convolve, convolve_pointwise
from zoo.pretrained.transformer_layers import Folded
from zoo.types import Shape, Tensor

Convolution = Sequence[int]
"""The side of its kernel, its filters and its stride."""


@keras.saving.register_keras_serializable("layerwise")
class Convolutions(Folded):
    """Convolutions with a ReLU after each. A shortcut may join the last one's sums.

    Maps are padded equally on both sides, as in PyTorch.

    Args:
        path: The convolutions, in order.
        shortcut: None for no shortcut, an empty list for the identity, or a list of one projection.
    """

    def __init__(
        self, path: Sequence[Convolution], shortcut: Sequence[Convolution] | None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.chain = [list(each) for each in path]
        self.shortcut = None if shortcut is None else [list(each) for each in shortcut]

    def build(self, input_shape: Shape) -> None:
        widths = [input_shape[-1], *(filters for _, filters, _ in self.chain[:-1]), input_shape[-1]]
        convolutions = zip([*self.chain, *(self.shortcut or ())], widths, strict=False)
        self.pairs = [
            self.add_pair(f"conv_{index}", *[side, side, width][2 * (side == 1) :], filters)
            for index, ((side, filters, _), width) in enumerate(convolutions)
        ]

    def call(self, inputs: Tensor) -> Tensor:
        maps = inputs
        for index, convolution in enumerate(self.chain):
            joined = self.shortcut is not None and index == len(self.chain) - 1
            maps = self._convolved(maps, convolution, self.pairs[index], relu=not joined)
        if self.shortcut is None:
            return maps
        for projection in self.shortcut:
            inputs = self._convolved(inputs, projection, self.pairs[-1], relu=False)
        return ops.relu(maps + inputs)

    def _convolved(self, maps: Tensor, convolution: Convolution, pair: Any, relu: bool) -> Tensor:
        (side, _, stride), (kernel, bias) = convolution, pair

        def finish(sums: Tensor) -> Tensor:
            sums = ops.add(sums, ops.cast(bias, sums.dtype))
            return ops.relu(sums) if relu else sums

        if side == 1:
            return convolve_pointwise(maps, kernel, stride, finish)
        if stride > 1:
            maps = ops.pad(maps, [(0, 0), *[(side // 2, side // 2)] * 2, (0, 0)])
        padding = "valid" if stride > 1 else "same"
        return convolve(maps, ops.cast(kernel, "float32"), stride, padding, finish)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch, *sides, _ = input_shape
        stride = math.prod(stride for _, _, stride in self.chain)
        return batch, *(side and -(-side // stride) for side in sides), self.chain[-1][1]

    def multiply_adds(self, shape: Shape) -> int:
        """The arithmetic of its kernels for one picture, by the direct method."""
        total, sides = 0, shape[1:3]
        for index, (kernel, _) in enumerate(self.pairs):
            stride = self.chain[index][2] if index < len(self.chain) else 1
            sides = tuple(-(-side // stride) for side in sides)
            total += math.prod(sides) * math.prod(kernel.shape)
        return total

    def get_config(self) -> dict[str, Any]:
        shortcut = None if self.shortcut is None else [list(each) for each in self.shortcut]
        path = [list(each) for each in self.chain]
        return super().get_config() | {"path": path, "shortcut": shortcut}
