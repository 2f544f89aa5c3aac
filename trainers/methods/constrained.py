"""The networks of the conditional-gradient paper, which train end to end as one stage."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np

from trainers.loop.stage import Method, Stage
from trainers.loop.trainee import Plan
from trainers.methods.supervised import SupervisedStage
from trainers.settings import ConstrainedSettings
from zoo import Stack
from zoo.layers import AuxiliaryHead, DenseBlock, GreedyBlock, ResidualUnit


class Constrained(Method):
    def __init__(self, settings: ConstrainedSettings) -> None:
        self.settings = settings
        self.depth = settings.depth

    def next_stop(self, done: int) -> int:
        return self.depth

    def extend(self, stack: Stack, layers: range) -> tuple[Stack, list[int]]:
        settings, rng = self.settings, np.random.default_rng(self.settings.seed)
        blocks = list((self._dense if settings.network == "dense" else self._resnet)(rng))
        classes, name = len(stack.class_names), f"head_{self.depth}"
        head = AuxiliaryHead(classes, grid=1, dense_initializers=[_start(rng, 1)], name=name)
        heads = [*[None] * (self.depth - 1), head]
        stack = Stack(stack.preprocessing, blocks, heads, stack.class_names, stack.feature_grid)
        if settings.unbalanced:
            _unbalance([*(block.dense for block in blocks), *head.dense], settings.unbalanced, rng)
        return stack, [self.depth]

    def _dense(self, rng: np.random.Generator) -> Iterator[keras.Layer]:
        for number, width in enumerate(self.settings.widths, 1):
            yield DenseBlock(width, _start(rng, 1), name=f"block_{number}")

    def _resnet(self, rng: np.random.Generator) -> Iterator[keras.Layer]:
        widths, units, norm = self.settings.widths, self.settings.units, self.settings.batch_norm
        yield GreedyBlock(
            widths[0], "none", norm, kernel_initializer=_start(rng, 2), name="block_1"
        )
        for index in range(self.depth - 1):
            group, place = divmod(index, units)
            # Without batch norm, branches that each kept the variance would double it in turn.
            starts = _start(rng, 2), _start(rng, 2 if norm else 1 / self.depth)
            yield ResidualUnit(
                widths[group],
                downsample=group > 0 and not place,
                batch_norm=norm,
                activate_input=index > 0,
                activate_output=index == self.depth - 2,
                kernel_initializers=starts,
                name=f"block_{index + 2}",
            )

    def stage(self, blocks: Sequence[keras.Layer], head: keras.Layer | None, plan: Plan) -> Stage:
        return SupervisedStage(blocks, head, plan, self.settings)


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
