"""The stage that trains blocks against a head's cross-entropy."""

from collections.abc import Sequence

import keras
import tensorflow as tf

from trainers.loop.stage import Stage, Sums
from trainers.loop.trainee import Plan, Trainee
from trainers.settings import ConstrainedSettings, GreedySettings
from zoo.types import Tensor


class SupervisedStage(Stage):
    def __init__(
        self,
        blocks: Sequence[keras.Layer],
        head: keras.Layer,
        plan: Plan,
        settings: GreedySettings | ConstrainedSettings,
        head_optimizer: str | None = None,
    ) -> None:
        if head_optimizer:
            partner = Trainee([head], plan, settings.on_schedule(optimizer=head_optimizer))
            super().__init__(blocks, plan, settings, partner)
        else:
            super().__init__([*blocks, head], plan, settings)
        self.blocks, self.head, self.smoothing = blocks, head, settings.label_smoothing

    def gradients(self, inputs: Tensor, labels: Tensor) -> tuple[Tensor, Sums, list[Tensor]]:
        with tf.GradientTape() as tape:
            maps, sums = self._objective(inputs, labels)
            loss = self.optimizer.scale_loss(sums["loss"] / self.plan.batch_size)
        weights = self.trainable, self.partner.trainable if self.partner else []
        own, others = tape.gradient(loss, weights, unconnected_gradients="zero")
        if self.partner:  # It has a loss scale of its own.
            ratio = self.partner.optimizer.scale_loss(1.0) / self.optimizer.scale_loss(1.0)
            own += [ratio * each for each in others]
        return maps, sums, own

    def _objective(self, inputs: Tensor, labels: Tensor) -> tuple[Tensor, Sums]:
        maps, head = inputs, self.head
        for block in self.blocks:
            maps = block(maps, training=True)
        logits = head(maps, training=True)
        floor = self.smoothing / head.classes
        targets = tf.one_hot(labels, head.classes, 1 - self.smoothing + floor, floor)
        losses = tf.nn.softmax_cross_entropy_with_logits(targets, logits)
        right = tf.cast(tf.argmax(logits, -1, tf.int32) == labels, tf.float32)
        return maps, {"loss": tf.reduce_sum(losses), "accuracy": tf.reduce_sum(right)}
