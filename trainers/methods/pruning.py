"""A greedy stage that loses its block's weakest filters part of the way through."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from trainers.loop.plan import Plan
from trainers.loop.stage import Sums
from trainers.loop.weight_group import WeightGroup
from trainers.methods.supervised import SupervisedStage
from trainers.per_layer import at_layer
from zoo.tasks import Loss
from zoo.types import Tensor


@dataclasses.dataclass(frozen=True)
class Pruning:
    """How many filters the blocks lose, and when.

    Attributes:
        fractions: The fraction of each block's filters. The last value serves all layers above.
        when: When to prune, as a fraction of the layer's training steps.
    """

    fractions: tuple[float, ...] = (0.0,)
    when: float = 0.6


class PruningStage(SupervisedStage):
    """Holds the pruned filters at 0, so that shapes stay as they are until the layer finishes."""

    def __init__(
        self,
        blocks: Sequence[keras.Layer],
        head: keras.Layer,
        loss: Loss,
        groups: Sequence[WeightGroup],
        plan: Plan,
        pruning: Pruning,
    ) -> None:
        super().__init__(blocks, head, loss, groups, plan)
        self.block = blocks[0]
        filters = self.block.filters
        self.kept = max(round(filters * (1 - at_layer(pruning.fractions, plan.layer))), 1)
        self.cut_step = round(pruning.when * plan.steps)
        self.mask = keras.Variable("ones", (filters,), trainable=False, name="mask")

    def step(self, inputs: Tensor, labels: Tensor) -> tuple[Tensor, Sums]:
        """Update once and, from the step of the cut on, clear the weakest filters."""
        result = super().step(inputs, labels)
        mask = tf.where(self.groups[0].iterations >= self.cut_step, self._strongest(), 1)
        self.mask.assign(mask)
        for weight in self.block.weights:
            if len(weight.shape):
                weight.assign(weight * mask)
        return result

    def _strongest(self) -> Tensor:
        """1 for the longest filters, of those that are left."""
        lengths = tf.reduce_sum(tf.square(self.block.kernel), (0, 1, 2))
        ranks = tf.argsort(tf.argsort(tf.where(self.mask > 0, -lengths, 1)))
        return tf.cast(ranks < self.kept, tf.float32)

    def named_variables(self) -> Iterator[tuple[str, Any]]:
        """Add the mask to the checkpoint."""
        yield from super().named_variables()
        yield f"stage/{self.block.name}/mask", self.mask

    def findings(self) -> dict[str, Any]:
        """Return the places of the filters that are kept."""
        return {"kept_filters": np.flatnonzero(self._strongest()).tolist()}
