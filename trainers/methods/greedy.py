"""Greedy layerwise learning: each block has an auxiliary head."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal

import keras
import numpy as np

from trainers.loop.method import Method
from trainers.loop.plan import Plan
from trainers.loop.stage import Stage
from trainers.methods.optimization import Optimization
from trainers.methods.pruning import Pruning, PruningStage
from trainers.methods.supervised import SupervisedStage
from trainers.per_layer import at_layer
from zoo import Stack
from zoo.architecture import Architecture
from zoo.pruning import pruned

# How the names end of the variables that hold a bound, or what its oracle remembers.
_BOUND_STATE = ("_bounds", "_memory", "/limit")


@dataclasses.dataclass
class Greedy(Method):
    """Trains the layers of an `Architecture` against the labels.

    Attributes:
        architecture: The blocks and heads. A layer whose head is `none` trains with the next.
        depth: How many of its layers to train.
        label_smoothing: The probability that each head's loss spreads over all classes.
        optimization: How the blocks are trained, and by default the heads.
        head_optimization: How the heads are trained, if in another way.
        schedule: Whether the layers train one after another, all at once with no gradient
            between the heads, or all at once from the last head alone.
        pruning: How many filters each block loses.
    """

    architecture: Architecture
    depth: int
    label_smoothing: float
    optimization: Optimization
    head_optimization: Optimization | None = None
    schedule: Literal["sequential", "decoupled", "end_to_end"] = "sequential"
    pruning: Pruning = Pruning()

    def next_stop(self, done: int) -> int:
        """Stop at the next head if the schedule is sequential, and otherwise at the top."""
        if self.schedule != "sequential":
            return self.depth
        return self._headed(range(done, self.depth))[0] + 1

    def extend(self, stack: Stack, layers: range) -> tuple[Stack, list[int]]:
        """Add these layers of the architecture. Each head ends a stage."""
        headed = self._headed(layers)
        for index in layers:
            stack = self.architecture.extend(stack, index, index in headed)
        return stack, np.diff([layers.start - 1, *headed]).tolist()

    def _headed(self, layers: range) -> list[int]:
        if self.schedule == "end_to_end":
            return [layers[-1]]
        return [index for index in layers if self.architecture.layers[index].head != "none"]

    def stage(self, blocks: Sequence[keras.Layer], head: keras.Layer | None, plan: Plan) -> Stage:
        """Return a supervised stage, which prunes its block if it has to."""
        groups = self.optimization.groups(blocks, head, plan, self.head_optimization)
        loss = plan.task.loss(self.label_smoothing)
        if at_layer(self.pruning.fractions, plan.layer):
            return PruningStage(blocks, head, loss, groups, plan, self.pruning)
        return SupervisedStage(blocks, head, loss, groups, plan)

    def stale_in_format_1(self, stages: Sequence[Stage], layers: range) -> set[str]:
        """Name the upper stages' bounds, where format 1 wrongly gave them the first stage's."""
        if len({at_layer(self.optimization.bounds, layer) for layer in layers}) == 1:
            return set()
        names = (name for stage in stages[1:] for name, _ in stage.named_variables())
        return {name for name in names if name.endswith(_BOUND_STATE)}

    def finished(self, stack: Stack, findings: dict[str, Any]) -> Stack:
        """Remove the filters that the top stage has pruned."""
        return pruned(stack, findings["kept_filters"]) if "kept_filters" in findings else stack
