"""Training blocks against the labels, through a head."""

from collections.abc import Callable, Sequence

import keras
import tensorflow as tf

from trainers.loop.method import Method
from trainers.loop.plan import Plan
from trainers.loop.stage import LossStage, Stage, Sums
from trainers.loop.weight_group import WeightGroup
from zoo import Stack
from zoo.tasks import Choice, Loss
from zoo.types import Tensor


class SupervisedStage(LossStage):
    """Blocks and a head that learn from a loss on the head's logits.

    Its metrics are "loss" and, unless the head predicts quantities, "accuracy".
    """

    def __init__(
        self,
        blocks: Sequence[keras.Layer],
        head: keras.Layer,
        loss: Loss,
        groups: Sequence[WeightGroup],
        plan: Plan,
    ) -> None:
        super().__init__(groups, plan)
        self.blocks, self.head, self.loss = blocks, head, loss

    def objective(self, inputs: Tensor, labels: Tensor) -> tuple[Tensor, Sums]:
        """Return the last block's maps, the summed loss and the number of right answers."""
        maps = inputs
        for block in self.blocks:
            maps = block(maps, training=True)
        logits = tf.cast(self.head(maps, training=True), tf.float32)
        sums, task = {"loss": tf.reduce_sum(self.loss(labels, logits))}, self.plan.task
        if isinstance(task, Choice):
            right = task.right(labels, task.outputs(logits))
            sums["accuracy"] = tf.reduce_sum(tf.cast(right, tf.float32))
        return maps, sums


class Supervised(Method):
    """Greedy training, one layer after another, of any Keras layers.

    Args:
        depth: The number of layers.
        block: Makes a new block, given its index from 0.
        head: Makes a new head that ends in logits, given the number of classes.
        optimizer: Makes a new Keras optimizer for a block and its head, given their `Plan`.
        loss: A Keras loss that takes integer labels and logits, or a function that gives each
            example's loss. By default it is the one that suits the data's task.
    """

    def __init__(
        self,
        depth: int,
        block: Callable[[int], keras.Layer],
        head: Callable[[int], keras.Layer],
        optimizer: Callable[[Plan], keras.optimizers.Optimizer],
        loss: Loss | None = None,
    ) -> None:
        self.depth, self.block, self.head, self.optimizer = depth, block, head, optimizer
        # A Keras loss averages over the batch, and its `call` does not.
        self.loss: Loss | None = getattr(loss, "call", None) or loss

    def extend(self, stack: Stack, layers: range) -> tuple[Stack, list[int]]:
        """Add a block with a head for each of these layers, each a stage of its own."""
        for index in layers:
            stack = stack.extended(self.block(index), self.head(len(stack.class_names)))
        return stack, [1] * len(layers)

    def stage(self, blocks: Sequence[keras.Layer], head: keras.Layer | None, plan: Plan) -> Stage:
        """Return a stage in which one optimizer trains the blocks and the head."""
        group = WeightGroup([*blocks, head], self.optimizer(plan), plan)
        return SupervisedStage(blocks, head, self.loss or plan.task.loss(), [group], plan)
