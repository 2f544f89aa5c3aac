"""All layers start together, by backpropagation, and are frozen one by one from the bottom."""

import dataclasses
from collections.abc import Sequence

import keras
import tensorflow as tf

from trainers.loop.plan import Plan
from trainers.loop.stage import Stage, Sums
from trainers.loop.weight_group import WeightGroup
from trainers.methods.greedy import Greedy
from trainers.methods.supervised import SupervisedStage
from zoo import Stack
from zoo.optimizers.schedules import staggered
from zoo.tasks import Loss
from zoo.types import Tensor


class Progressive(Greedy):
    """Trains every block from the last head. A frozen block is folded, and has no backward pass.

    Each lower layer has a linear head, which learns from its maps and sends no gradient back.
    """

    freezes_in_turn = True

    def next_stop(self, done: int) -> int:
        """Train all that are left."""
        return self.depth

    def epochs(self, given: tuple[float, ...], layers: range) -> tuple[float, ...]:
        """Take a single number as the top layer's, and stagger those of the layers beneath."""
        if len(given) > 1:
            return given
        shares = [1.0] * layers.start + staggered(len(layers))
        return tuple(round(given[0] * share, 6) for share in shares)

    def extend(self, stack: Stack, layers: range) -> tuple[Stack, list[int]]:
        """Add these layers as one stage."""
        designs = [
            dataclasses.replace(each, head="linear") if index in layers[:-1] else each
            for index, each in enumerate(self.architecture.layers)
        ]
        architecture = dataclasses.replace(self.architecture, layers=designs)
        for index in layers:
            stack = architecture.extend(
                stack, index, self.architecture.layers[index].head != "none"
            )
        return stack, [len(layers)]

    def stage_with(
        self, blocks: Sequence[keras.Layer], heads: Sequence[keras.Layer | None], plan: Plan
    ) -> Stage:
        """Give each layer optimizers of its own, whose state outlasts the freezing of others."""
        groups = []
        for index, (block, head) in enumerate(zip(blocks, heads, strict=True)):
            for_head = None if head is None else self.head_optimization
            groups += self.optimization.groups([block], head, plan.above(index), for_head)
        return _Probed(blocks, heads, plan.task.loss(self.label_smoothing), groups, plan)


class _Probed(SupervisedStage):
    def __init__(
        self,
        blocks: Sequence[keras.Layer],
        heads: Sequence[keras.Layer | None],
        loss: Loss,
        groups: Sequence[WeightGroup],
        plan: Plan,
    ) -> None:
        super().__init__(blocks[-1:], heads[-1], loss, groups, plan)
        self._lower = list(zip(blocks[:-1], heads[:-1], strict=True))

    def objective(self, inputs: Tensor, labels: Tensor) -> tuple[Tensor, Sums]:
        probed = 0.0
        for block, head in self._lower:
            inputs = block(inputs, training=True)
            if head is not None:
                logits = head(tf.stop_gradient(inputs), training=True)
                probed += tf.reduce_sum(self.loss(labels, logits))
        maps, sums = super().objective(inputs, labels)
        # The lower heads' losses have their gradients, and add nothing to the metric.
        sums["loss"] += probed - tf.stop_gradient(probed)
        return maps, sums
