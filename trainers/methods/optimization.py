"""How the bundled methods give their layers optimizers and learning rates."""

import dataclasses
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import keras

from trainers.loop.plan import Plan
from trainers.loop.weight_group import WeightGroup
from trainers.per_layer import at_layer
from zoo.optimizers import Triangle

MakeOptimizer = Callable[
    [Any, Sequence[keras.Layer], keras.Layer | None, int], keras.optimizers.Optimizer
]
"""Makes an optimizer from a learning rate, the blocks, any head and the first block's index."""


@dataclasses.dataclass(frozen=True)
class Rates:
    """Each layer's learning rate over time. It rises linearly to its peak and then falls to 0.

    Attributes:
        peaks: Each layer's highest rate. The last value serves all layers above.
        warmup: The fraction of a layer's steps over which the rate rises.
        drops: If given, the rate is held at its peak instead, and drops after these epochs.
        drop_factor: What each drop multiplies the rate by.
    """

    peaks: tuple[float, ...]
    warmup: float = 0.05
    drops: tuple[int, ...] = ()
    drop_factor: float = 0.1

    def pace(self, plan: Plan) -> tuple[float, int]:
        """Return the peak rate and the number of steps of a plan's first layer."""
        layer = plan.layer if plan.shared_rate is None else plan.shared_rate
        return at_layer(self.peaks, layer), plan.own_steps

    def schedule(self, plan: Plan) -> keras.optimizers.schedules.LearningRateSchedule:
        """Return that layer's rate by step. It is 0 after its last step, while others train on."""
        peak, steps = self.pace(plan)
        if not self.drops:
            return Triangle(peak, steps, self.warmup)
        drops = [step for epoch in self.drops if (step := epoch * plan.steps_per_epoch) < steps]
        return keras.optimizers.schedules.PiecewiseConstantDecay(
            [step - 1 for step in (*drops, steps)],
            [*(peak * self.drop_factor**count for count in range(len(drops) + 1)), 0.0],
        )


@dataclasses.dataclass(frozen=True)
class Optimization:
    """A kind of optimizer with its rates, from which weight groups are made.

    Attributes:
        make: Makes one optimizer.
        rates: Its learning rate. Its momentum is cleared whenever that drops.
        weight_decay: See `WeightGroup`.
        clip_norm: See `WeightGroup`.
        bounds: A value for each layer, which is equal for layers that are bounded alike.
    """

    make: MakeOptimizer
    rates: Rates
    weight_decay: float = 0.0
    clip_norm: float | None = None
    bounds: tuple[Hashable, ...] = (None,)

    def group(
        self, blocks: Sequence[keras.Layer], head: keras.Layer | None, plan: Plan
    ) -> WeightGroup:
        """Return these blocks and any head under one optimizer, at the first block's pace."""
        return WeightGroup(
            blocks if head is None else [*blocks, head],
            self.make(self.rates.schedule(plan), blocks, head, plan.layer),
            plan,
            weight_decay=self.weight_decay,
            clip_norm=self.clip_norm,
            momentum_resets=self.rates.drops,
        )

    def groups(
        self,
        blocks: Sequence[keras.Layer],
        head: keras.Layer | None,
        plan: Plan,
        for_head: Optimization | None = None,
    ) -> list[WeightGroup]:
        """Return a group for each run of neighbouring blocks that have the same pace.

        The head joins the last of them, unless `for_head` gives it a group of its own.
        """
        runs = itertools.groupby(range(len(blocks)), lambda n: self.rates.pace(plan.above(n)))
        indices = [list(run) for _, run in runs]
        *lower, (top, top_plan) = [
            ([blocks[n] for n in run], plan.above(run[0])) for run in indices
        ]
        groups = [self.group(own, None, own_plan) for own, own_plan in lower]
        if for_head is None:
            return [*groups, self.group(top, head, top_plan)]
        return [*groups, self.group(top, None, top_plan), for_head.group([], head, top_plan)]
