"""A greedy stage that loses its block's weakest filters part of the way through."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from trainers.loop.trainee import Plan
from trainers.methods.supervised import SupervisedStage
from trainers.settings import GreedySettings, at_layer
from zoo.types import Tensor


class PruningStage(SupervisedStage):
    """It holds their weights at 0, so that shapes stay as they are until the layer is finished."""

    def __init__(
        self, blocks: Sequence[keras.Layer], head: keras.Layer, plan: Plan, settings: GreedySettings
    ) -> None:
        super().__init__(blocks, head, plan, settings, settings.head_optimizer)
        self.block = blocks[0]
        filters = self.block.filters
        self.kept = max(round(filters * (1 - at_layer(settings.prune, plan.layer))), 1)
        self.cut_step = round(settings.prune_at * plan.steps)
        self.mask = keras.Variable("ones", (filters,), trainable=False, name="mask")

    def apply(self, gradients: list[Tensor]) -> None:
        super().apply(gradients)
        mask = tf.where(self.optimizer.iterations >= self.cut_step, self._strongest(), 1)
        self.mask.assign(mask)
        for weight in self.block.weights:
            if len(weight.shape):
                weight.assign(weight * mask)

    def _strongest(self) -> Tensor:
        """1 for the longest filters, of those that are left."""
        lengths = tf.reduce_sum(tf.square(self.block.kernel), (0, 1, 2))
        ranks = tf.argsort(tf.argsort(tf.where(self.mask > 0, -lengths, 1)))
        return tf.cast(ranks < self.kept, tf.float32)

    def variables(self) -> dict[str, Any]:
        return super().variables() | {f"stage/{self.block.name}/mask": self.mask}

    def findings(self) -> dict[str, Any]:
        return {"kept_filters": np.flatnonzero(self._strongest()).tolist()}
