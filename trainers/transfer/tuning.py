"""Training a base's top layers further, against the head that was fitted to them."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal

import keras
import numpy as np

from export.data import decoding
from export.data.splits import Split
from trainers.loop.checkpoint import Position
from trainers.loop.fit import Fit
from trainers.loop.listener import RunState
from trainers.loop.method import Method
from trainers.loop.plan import Plan
from trainers.loop.setup import Setup
from trainers.loop.stage import Stage
from trainers.methods.optimization import Optimization
from trainers.methods.supervised import SupervisedStage
from zoo import Stack
from zoo.layers import clone

_HELD_OUT = 0.15
_SMOOTHING = 0.1


@dataclasses.dataclass
class Tuning(Method):
    """When and how the top layers of a base are trained, by backpropagation from the last head.

    Attributes:
        when: Whether to try it. The result is kept only if it does better on held-out pictures.
        depth: The number of layers.
        optimization: How their weights are updated.
    """

    when: Literal["auto", "always", "never"]
    depth: int
    optimization: Optimization

    def extend(self, stack: Stack, layers: range) -> tuple[Stack, list[int]]:
        """Add nothing, since the layers are the base's own."""
        return stack, []

    def next_stop(self, done: int) -> int:
        """Stop only at the top."""
        return self.depth

    def stage(self, blocks: Sequence[keras.Layer], head: keras.Layer | None, plan: Plan) -> Stage:
        """Return a stage in which the head stays as it is, so that it steers the blocks."""
        for block in blocks:
            block.trainable = True
            for layer in block._flatten_layers():
                if isinstance(layer, keras.layers.BatchNormalization):
                    layer.trainable = False  # Small batches would spoil its statistics.
        group = self.optimization.group(blocks, None, plan)
        return SupervisedStage(blocks, head, plan.task.loss(_SMOOTHING), [group], plan)

    def tuned(self, setup: Setup, stack: Stack, cache_gb: float) -> tuple[Stack, dict[str, Any]]:
        """Train copies of a stack's top layers on the pictures that are not `held_out`.

        Returns:
            The stack with those layers and without heads, and the results of its last layer.
        """
        depth, run = min(self.depth, stack.depth), setup.run
        train = setup.data.train.take(~held_out(setup.data.train)).stored()
        view, whole = stack.preprocessing.view, setup.options.augmentation.random_crop
        data = setup.data.with_splits({"train": train})
        data = decoding.decoded(data, view, whole, cache_gb, run.path)
        blocks = [*stack.blocks[:-depth], *map(clone, stack.blocks[-depth:])]
        copy = stack.up_to(stack.depth, [stack.depth]).replaced(blocks=blocks)
        state = RunState(dataclasses.replace(setup, data=data), self, stack)
        results = Fit(state, copy, [depth], run.position(0) or Position(0, depth), ()).run()
        if origin := stack.origin:
            reached = origin.layers - (stack.depth - depth)
            origin = dataclasses.replace(origin, tuned=max(origin.tuned, reached))
        return copy.up_to(stack.depth, heads=()).replaced(origin=origin), results[stack.depth]


def held_out(split: Split) -> np.ndarray:
    """Whether each picture is kept from tuning. Its own fingerprint or its group decides that."""
    return (split.identities >> 8 & 0xFFFF) < _HELD_OUT * 2**16
