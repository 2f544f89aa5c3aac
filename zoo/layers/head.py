"""The classifier that gives a block its objective."""

import math
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from zoo.layers import pooling
from zoo.layers.block import GreedyBlock
from zoo.layers.building import check_built
from zoo.layers.normalization import BatchNorm
from zoo.types import Shape, Tensor

_POOLED_NORMS: dict[str, dict[str, Any]] = {
    "channels": {},
    # Some features, a corner's above all, hardly vary. The epsilon keeps their noise small.
    "features": {"scale": False, "center": False, "epsilon": 1e-3},
}


@keras.saving.register_keras_serializable("layerwise")
class AuxiliaryHead(keras.layers.Layer):
    """Maps (B, H, W, C) to float32 logits (B, classes).

    In order: an average to 1 / `shrink` of each side, `blocks`, pooling, `pooled_norm`, the
    `hidden` dense layers, and a linear layer. With k - 1 blocks it is the paper's head for k.

    Args:
        classes: The number of logits.
        blocks: The head's own convolutions.
        shrink: Sides are first averaged from S to ceil(S / shrink).
        grid: The side that the maps are averaged to; None for VGG's 2 x 2 max-pooling instead.
        pooled_norm: Batch norm after the pooling: of each of the `channels`, as in the paper; of
            each of the `features`, with nothing learned; or None.
        hidden: The widths of dense layers with ReLU.
        hidden_norm: Whether batch norm precedes each of those ReLUs.
        dense_initializers: One for each dense kernel, the linear layer's last.
    """

    def __init__(
        self,
        classes: int,
        blocks: Sequence[GreedyBlock] = (),
        shrink: int = 1,
        grid: int | None = 2,
        pooled_norm: str | None = None,
        hidden: Sequence[int] = (),
        hidden_norm: bool = True,
        dense_initializers: Sequence[Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.classes = classes
        self.blocks = list(blocks)
        self.shrink = shrink
        self.grid = grid
        self.hidden = list(hidden)
        self.hidden_norm = hidden_norm
        policy = self.dtype_policy
        self.pooled_norm = pooled_norm
        self.norm = None
        if pooled_norm is not None:
            self.norm = BatchNorm(**_POOLED_NORMS[pooled_norm], dtype=policy, name="norm")
        initializers = dense_initializers or ["glorot_uniform"] * (len(hidden) + 1)
        self.dense = [
            keras.layers.Dense(units, kernel_initializer=start, dtype=policy, name=f"dense_{i}")
            for i, (units, start) in enumerate(zip([*hidden, classes], initializers, strict=True))
        ]
        self.dense_norms = [
            BatchNorm(dtype=policy, name=f"norm_{i}") for i in range(len(hidden)) if hidden_norm
        ]

    def build(self, input_shape: Shape) -> None:
        shape: Shape = (None, *self.shrunk(input_shape), input_shape[-1])
        for block in self.blocks:
            if not block.built:
                block.build(shape)
            shape = block.compute_output_shape(shape)
        sides: list[Any] = [self.grid or pooling.halved(side) for side in shape[1:3]]
        width = math.prod(sides) * shape[-1]
        if self.norm is not None:
            self.norm.build(shape if self.pooled_norm == "channels" else (None, width))
        for dense in self.dense:
            dense.build((None, width))
            width = dense.units
        for norm, width in zip(self.dense_norms, self.hidden, strict=False):
            norm.build((None, width))

    def call(self, maps: Tensor, training: bool = False) -> Tensor:
        maps = pooling.average_to(maps, *self.shrunk(maps.shape))
        for block in self.blocks:
            maps = block(maps, training=training)
        grid = self.grid
        maps = pooling.max_pool(maps) if grid is None else pooling.average_to(maps, grid, grid)
        flat = (-1, math.prod(maps.shape[1:]))
        if self.norm is not None:
            maps = maps if self.pooled_norm == "channels" else ops.reshape(maps, flat)
            maps = self.norm(maps, training=training)
        units = ops.reshape(maps, flat)
        for index, dense in enumerate(self.dense[:-1]):
            units = dense(units)
            if self.hidden_norm:
                units = self.dense_norms[index](units, training=training)
            units = ops.relu(units)
        return ops.cast(self.dense[-1](units), "float32")

    def frozen(self) -> AuxiliaryHead:
        """A copy for inference, with every batch norm folded into the kernel beside it."""
        check_built(self)
        config = self.get_config()
        config.update(trainable=False, pooled_norm=None, hidden_norm=False)
        config["blocks"] = [block.frozen() for block in self.blocks]
        config["dense_initializers"] = ["zeros"] * len(self.dense)
        head = AuxiliaryHead(**config)
        head.build_from_config(self.get_build_config())
        for index, (dense, copy) in enumerate(zip(self.dense, head.dense, strict=True)):
            kernel, bias = dense.kernel, dense.bias
            if index == 0 and self.norm is not None:
                cells = kernel.shape[0] // self.norm.mean.shape[0]
                factor, offset = (ops.tile(each, [cells])[:, None] for each in self.norm.affine())
                kernel, bias = kernel * factor, bias + ops.sum(kernel * offset, axis=0)
            if index < len(self.dense_norms):
                factor, offset = self.dense_norms[index].affine()
                kernel, bias = kernel * factor, bias * factor + offset
            copy.set_weights([kernel, bias])
        return head

    def shrunk(self, shape: Shape) -> tuple[int, int]:
        """The sides that maps of this shape are first averaged to."""
        return math.ceil(shape[1] / self.shrink), math.ceil(shape[2] / self.shrink)

    def multiply_adds(self, shape: Shape) -> int:
        """Its kernels' arithmetic for one picture's maps."""
        total, shape = 0, (None, *self.shrunk(shape), shape[-1])
        for block in self.blocks:
            total, shape = total + block.multiply_adds(shape), block.compute_output_shape(shape)
        return total + sum(math.prod(dense.kernel.shape) for dense in self.dense)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], self.classes

    def compute_output_spec(self, maps: Tensor, training: bool = False) -> keras.KerasTensor:
        return keras.KerasTensor(self.compute_output_shape(maps.shape), "float32")

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "classes": self.classes,
            "blocks": [keras.layers.serialize(block) for block in self.blocks],
            "shrink": self.shrink,
            "grid": self.grid,
            "pooled_norm": self.pooled_norm,
            "hidden": list(self.hidden),
            "hidden_norm": self.hidden_norm,
            "dense_initializers": [
                keras.initializers.serialize(dense.kernel_initializer) for dense in self.dense
            ],
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> AuxiliaryHead:
        # The head builds its blocks itself, so that their weights are named after it.
        blocks = [GreedyBlock.from_config(block["config"]) for block in config["blocks"]]
        return super().from_config(config | {"blocks": blocks})
