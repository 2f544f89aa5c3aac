"""Greedy layerwise learning: a block trains against an auxiliary head's cross-entropy."""

from collections.abc import Sequence

import keras
import tensorflow as tf

from trainers.loop.stage import Method, Plan, Stage, Sums
from trainers.methods.networks import architecture_of
from trainers.settings import GreedySettings
from zoo import Stack
from zoo.types import Tensor


class SupervisedStage(Stage):
    def __init__(
        self, blocks: Sequence[keras.Layer], head: keras.Layer, plan: Plan, settings: GreedySettings
    ) -> None:
        super().__init__([*blocks, head], plan, settings)
        self.smoothing = settings.label_smoothing

    def gradients(self, inputs: Tensor, labels: Tensor) -> tuple[Tensor, Sums, list[Tensor]]:
        with tf.GradientTape() as tape:
            maps, sums = self._objective(inputs, labels)
            loss = self.optimizer.scale_loss(sums["loss"] / self.plan.batch_size)
        return maps, sums, tape.gradient(loss, self.trainable, unconnected_gradients="zero")

    def _objective(self, inputs: Tensor, labels: Tensor) -> tuple[Tensor, Sums]:
        *blocks, head = self.layers
        maps = inputs
        for block in blocks:
            maps = block(maps, training=True)
        logits = head(maps, training=True)
        floor = self.smoothing / head.classes
        targets = tf.one_hot(labels, head.classes, 1 - self.smoothing + floor, floor)
        losses = tf.nn.softmax_cross_entropy_with_logits(targets, logits)
        right = tf.cast(tf.argmax(logits, -1, tf.int32) == labels, tf.float32)
        return maps, {"loss": tf.reduce_sum(losses), "accuracy": tf.reduce_sum(right)}


class Supervised(Method):
    """The three schedules differ only in which layers train at once, and in which have heads."""

    def __init__(self, settings: GreedySettings) -> None:
        self.settings = settings
        self.depth = settings.depth
        self.architecture = architecture_of(settings)

    def next_stop(self, done: int) -> int:
        return done + 1 if self.settings.schedule == "sequential" else self.depth

    def extend(self, stack: Stack, layers: range) -> tuple[Stack, list[int]]:
        end_to_end = self.settings.schedule == "end_to_end"
        for index in layers:
            stack = self.architecture.extend(stack, index, not end_to_end or index == layers[-1])
        return stack, [len(layers)] if end_to_end else [1] * len(layers)

    def stage(self, blocks: Sequence[keras.Layer], head: keras.Layer | None, plan: Plan) -> Stage:
        return SupervisedStage(blocks, head, plan, self.settings)
