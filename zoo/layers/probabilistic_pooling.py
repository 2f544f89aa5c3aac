"""Probabilistic max-pooling: a softmax over each block's units and "all off"."""

import math
from typing import Any

import keras
from keras import ops

from zoo.types import Seed, Shape, Tensor

_NEVER = -1e30


@keras.saving.register_keras_serializable("layerwise")
class ProbabilisticMaxPooling(keras.layers.Layer):
    """From detection units' logits I (B, H, W, K) to the probability that each block is on.

    At most one unit h of a block is on, and its pooling unit p is on if one is:

        P(h_ij = 1) = exp(I_ij) / (1 + sum exp(I))        P(p = 0) = 1 / (1 + sum exp(I))

    A block at a ragged edge has fewer units. With a size of 1 this is the logistic function, on
    logits of any rank. Everything is computed in float32, and overflows at no finite logit.

    Args:
        pool_size: The side of a block.
    """

    def __init__(self, pool_size: int = 2, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        self.pool_size = pool_size

    def call(self, logits: Tensor) -> Tensor:
        return ops.cast(ops.sum(self._softmax(logits, None), axis=0), self.compute_dtype)

    def probabilities(self, logits: Tensor, top_down: Tensor | None = None) -> Tensor:
        """P(h = 1) for each detection unit. `top_down` adds one input per block to its logits."""
        return self._to_maps(self._softmax(logits, top_down), logits)

    def sample(self, logits: Tensor, seed: Seed) -> tuple[Tensor, Tensor]:
        """Return a draw of the detection units, and their probabilities."""
        cells = self._softmax(logits, None)
        return self._drawn(cells, seed, logits), self._to_maps(cells, logits)

    def draw(self, probabilities: Tensor, seed: Seed) -> Tensor:
        """Draw the detection units from probabilities that sum to at most 1 in a block."""
        return self._drawn(self._to_cells(probabilities, 0), seed, probabilities)

    def _drawn(self, cells: Tensor, seed: Seed, like: Tensor) -> Tensor:
        from zoo.belief import sampling

        return self._to_maps(sampling.at_most_one(cells, seed), like)

    def log_partition(self, logits: Tensor) -> Tensor:
        """log(1 + sum exp(I)) for each block."""
        return ops.softplus(ops.logsumexp(self._to_cells(logits, _NEVER), axis=0))

    def pooled(self, units: Tensor) -> Tensor:
        """The pooling units of detection units, or of their probabilities: each block's sum."""
        return ops.sum(self._to_cells(units, 0), axis=0)

    def repeat(self, pooled: Tensor, like: Tensor) -> Tensor:
        """Maps shaped `like` the detection units, in which each has its block's value."""
        return self._to_maps(self._to_cells(ops.ones_like(like), 0) * pooled, like)

    def spread(self, pooled: Tensor, like: Tensor) -> Tensor:
        """Likewise, but a block's units share its value equally."""
        return self.repeat(pooled / self.pooled(ops.ones_like(like)), like)

    def _softmax(self, logits: Tensor, top_down: Tensor | None) -> Tensor:
        cells = self._to_cells(logits, _NEVER)
        if top_down is not None:
            cells = cells + top_down
        if self.pool_size == 1:
            return ops.sigmoid(cells)
        largest = ops.stop_gradient(ops.relu(ops.max(cells, axis=0)))
        weights = ops.exp(cells - largest)
        return weights * (1 / (ops.exp(-largest) + ops.sum(weights, axis=0)))

    def _to_cells(self, maps: Tensor, missing: float) -> Tensor:
        """(B, H, W, K) as (size^2, B, h, w, K), so that a block's units lie along axis 0."""
        maps, size = ops.cast(maps, "float32"), self.pool_size
        if size == 1:
            return maps[None]
        _, height, width, channels = ops.shape(maps)
        rows, columns = -(-height // size), -(-width // size)
        margin = [(0, 0), (0, rows * size - height), (0, columns * size - width), (0, 0)]
        if None in maps.shape[1:3] or any(after for _, after in margin):
            maps = ops.pad(maps, margin, constant_values=missing)
        blocks = ops.reshape(maps, (-1, size, columns, size, channels))
        cells = ops.transpose(blocks, (1, 3, 0, 2, 4))
        return ops.reshape(cells, (size * size, -1, rows, columns, channels))

    def _to_maps(self, cells: Tensor, like: Tensor) -> Tensor:
        size = self.pool_size
        if size == 1:
            return cells[0]
        _, _, rows, columns, channels = ops.shape(cells)
        blocks = ops.reshape(cells, (size, size, -1, columns, channels))
        maps = ops.transpose(blocks, (2, 0, 3, 1, 4))
        _, height, width, _ = ops.shape(like)
        return ops.reshape(maps, (-1, rows * size, columns * size, channels))[:, :height, :width]

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch, *sides, channels = input_shape
        return batch, *(side and math.ceil(side / self.pool_size) for side in sides), channels

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"pool_size": self.pool_size}
