"""The stage that trains blocks against a head's cross-entropy."""

import itertools
from collections.abc import Sequence

import keras
import tensorflow as tf

from trainers.loop.stage import Stage, Sums
from trainers.loop.trainee import Plan, Trainee
from trainers.settings import ConstrainedSettings, GreedySettings, OptimizerSettings
from trainers.settings.optimizer import Optimizer
from zoo.types import Tensor


class SupervisedStage(Stage):
    """Blocks and a head that learn from one loss.

    Neighbouring blocks share an optimizer if their learning rates and epochs agree. The head goes
    with the last block, unless it has a `head_optimizer`.
    """

    def __init__(
        self,
        blocks: Sequence[keras.Layer],
        head: keras.Layer,
        plan: Plan,
        settings: GreedySettings | ConstrainedSettings,
        head_optimizer: Optimizer | None = None,
    ) -> None:
        groups, partner = _by_pace(blocks, plan, settings) or [([], plan)], None
        last_layers, last_plan = groups[-1]
        if head_optimizer:
            partner = Trainee([head], last_plan, settings.on_schedule(optimizer=head_optimizer))
        else:
            last_layers.append(head)
        for layers, own_plan in reversed(groups[1:]):
            partner = Trainee(layers, own_plan, settings, partner)
        super().__init__(*groups[0], settings, partner)
        self.blocks, self.head, self.smoothing = blocks, head, settings.label_smoothing

    def gradients(self, inputs: Tensor, labels: Tensor) -> tuple[Tensor, Sums, list[Tensor]]:
        with tf.GradientTape() as tape:
            maps, sums = self._objective(inputs, labels)
            loss = self.optimizer.scale_loss(sums["loss"] / self.plan.batch_size)
        trainees = self.with_partners()
        weights = [each.trainable for each in trainees]
        own, *others = tape.gradient(loss, weights, unconnected_gradients="zero")
        for partner, gradients in zip(trainees[1:], others, strict=True):
            # Each has a loss scale of its own.
            ratio = partner.optimizer.scale_loss(1.0) / self.optimizer.scale_loss(1.0)
            own += [ratio * each for each in gradients]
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


def _by_pace(
    blocks: Sequence[keras.Layer], plan: Plan, settings: OptimizerSettings
) -> list[tuple[list[keras.Layer], Plan]]:
    """Runs of blocks that have one learning rate and one number of steps, each with its plan."""
    runs = itertools.groupby(range(len(blocks)), lambda index: plan.above(index).pace(settings))
    indices = [list(run) for _, run in runs]
    return [([blocks[index] for index in run], plan.above(run[0])) for run in indices]
