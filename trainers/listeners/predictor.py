"""Scores that count each picture exactly once, on any number of replicas."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from export.data.splits import Split
from export.data.views import evaluation_batches
from trainers.loop.machine import Machine
from zoo import Stack
from zoo.types import Tensor


class Predictor:
    """Runs some of a stack's heads over a split. The stack's weights are on the machine."""

    def __init__(
        self, machine: Machine, stack: Stack, heads: Sequence[int], split: Split, batch_size: int
    ) -> None:
        def replica(images: Tensor, labels: Tensor) -> Tensor:
            inputs = stack.preprocessing.normalize(images)
            answers = stack.propagate(inputs, max(heads), heads)[1]
            return tf.stack([tf.cast(each, tf.float32) for each in answers], axis=1)

        def predict(batch: Any) -> Tensor:
            return machine.strategy.gather(machine.strategy.run(replica, batch), axis=0)

        size = math.ceil(min(batch_size, len(split)) / machine.replicas) * machine.replicas
        batches = functools.partial(evaluation_batches, split, stack.preprocessing.view, size)
        self._batches = machine.distribute(batches, size)
        self._predict = tf.function(predict, autograph=False)
        self._heads = heads
        self._count = len(split)

    def answers(self) -> dict[int, np.ndarray]:
        """Return each head's answers (N, K), by its layer."""
        padded = np.concatenate([self._predict(batch).numpy() for batch in self._batches])
        return {layer: padded[: self._count, n] for n, layer in enumerate(self._heads)}
