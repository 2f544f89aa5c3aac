"""The networks of the conditional-gradient paper, which train end to end as one stage."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from trainers.loop.method import Method
from trainers.loop.plan import Plan
from trainers.loop.stage import Stage
from trainers.methods.optimization import Optimization
from trainers.methods.supervised import SupervisedStage
from zoo import Stack
from zoo.layers import AuxiliaryHead, DenseBlock, GreedyBlock, ResidualUnit


@dataclasses.dataclass(frozen=True)
class ResNet:
    """A convolution, and then `units` pre-activation units for each of the `widths`."""

    widths: tuple[int, ...]
    units: int
    batch_norm: bool

    @property
    def depth(self) -> int:
        """The number of blocks."""
        return 1 + self.units * len(self.widths)

    def on(self, stack: Stack, rng: np.random.Generator) -> Stack:
        """Return an empty stack with this network added, untrained."""
        widths, norm = self.widths, self.batch_norm
        blocks = [
            GreedyBlock(widths[0], "none", norm, kernel_initializer=_start(rng, 2), name="block_1")
        ]
        for index in range(self.depth - 1):
            group, place = divmod(index, self.units)
            # Without batch norm, branches that each kept the variance would double it in turn.
            starts = _start(rng, 2), _start(rng, 2 if norm else 1 / self.depth)
            unit = ResidualUnit(
                widths[group],
                downsample=group > 0 and not place,
                batch_norm=norm,
                activate_input=index > 0,
                activate_output=index == self.depth - 2,
                kernel_initializers=starts,
                name=f"block_{index + 2}",
            )
            blocks.append(unit)
        return _with_head(stack, blocks, rng)


@dataclasses.dataclass(frozen=True)
class DenseNetwork:
    """A dense ReLU layer for each of the `widths`.

    A fraction `unbalanced` of the units start rescaled, which does not change the function.
    """

    widths: tuple[int, ...]
    unbalanced: float

    @property
    def depth(self) -> int:
        """The number of blocks."""
        return len(self.widths)

    def on(self, stack: Stack, rng: np.random.Generator) -> Stack:
        """Return an empty stack with this network added, untrained."""
        blocks = [
            DenseBlock(width, _start(rng, 1), name=f"block_{number}")
            for number, width in enumerate(self.widths, 1)
        ]
        stack = _with_head(stack, blocks, rng)
        if self.unbalanced:
            head: Any = stack.heads[-1]
            _unbalance([*(block.dense for block in blocks), *head.dense], self.unbalanced, rng)
        return stack


Network = ResNet | DenseNetwork


class Constrained(Method):
    """Trains a whole network against the labels, by backpropagation.

    Args:
        network: What to train.
        label_smoothing: The probability that its head's loss spreads over all classes.
        optimization: How its weights are updated, and within what bounds.
        seed: Decides the initial weights.
    """

    def __init__(
        self, network: Network, label_smoothing: float, optimization: Optimization, seed: int
    ) -> None:
        self.network, self.optimization, self.seed = network, optimization, seed
        self.label_smoothing, self.depth = label_smoothing, network.depth

    def next_stop(self, done: int) -> int:
        """Stop only at the top."""
        return self.depth

    def extend(self, stack: Stack, layers: range) -> tuple[Stack, list[int]]:
        """Add the whole network, as one stage."""
        return self.network.on(stack, np.random.default_rng(self.seed)), [self.depth]

    def stage(self, blocks: Sequence[keras.Layer], head: keras.Layer | None, plan: Plan) -> Stage:
        """Return a stage in which one optimizer trains everything."""
        group = self.optimization.group(blocks, head, plan)
        return SupervisedStage(blocks, head, plan.task.loss(self.label_smoothing), [group], plan)


def _with_head(stack: Stack, blocks: Sequence[keras.Layer], rng: np.random.Generator) -> Stack:
    classes, name = len(stack.class_names), f"head_{len(blocks)}"
    head = AuxiliaryHead(classes, grid=1, dense_initializers=[_start(rng, 1)], name=name)
    heads = [*[None] * (len(blocks) - 1), head]
    return stack.replaced(blocks=blocks, heads=heads)


def _start(rng: np.random.Generator, gain: float) -> Any:
    """Normal, with a variance of gain / fan-in."""
    seed = int(rng.integers(2**31 - 1))
    return keras.initializers.VarianceScaling(gain, "fan_in", "untruncated_normal", seed)


def _unbalance(dense: list[keras.layers.Dense], share: float, rng: np.random.Generator) -> None:
    for below, above in itertools.pairwise(dense):
        chosen = rng.random(below.units) < share
        factors = np.where(chosen, 10 * rng.lognormal(size=below.units), 1)
        below.set_weights([each * factors for each in below.get_weights()])
        above.kernel.assign(above.kernel.numpy() / factors[:, None])
