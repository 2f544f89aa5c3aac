"""Greedy layerwise learning: each block has an auxiliary head."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from trainers.loop.stage import Method, Stage
from trainers.loop.trainee import Plan
from trainers.methods.networks import architecture_of
from trainers.methods.pruning import PruningStage
from trainers.methods.supervised import SupervisedStage
from trainers.settings import GreedySettings, at_layer
from zoo import Stack
from zoo.pruning import pruned


class Greedy(Method):
    """The three schedules differ only in which layers train at once, and in which have heads."""

    def __init__(self, settings: GreedySettings) -> None:
        self.settings = settings
        self.depth = settings.depth
        self.exit_tolerance = settings.exit_tolerance
        self.architecture = architecture_of(settings)

    def next_stop(self, done: int) -> int:
        if self.settings.schedule != "sequential":
            return self.depth
        return self._headed(range(done, self.depth))[0] + 1

    def extend(self, stack: Stack, layers: range) -> tuple[Stack, list[int]]:
        headed = self._headed(layers)
        for index in layers:
            stack = self.architecture.extend(stack, index, index in headed)
        return stack, np.diff([layers.start - 1, *headed]).tolist()

    def _headed(self, layers: range) -> list[int]:
        if self.settings.schedule == "end_to_end":
            return [layers[-1]]
        return [index for index in layers if self.settings.has_head(index)]

    def stage(self, blocks: Sequence[keras.Layer], head: keras.Layer | None, plan: Plan) -> Stage:
        settings = self.settings
        if at_layer(settings.prune, plan.layer):
            return PruningStage(blocks, head, plan, settings)
        return SupervisedStage(blocks, head, plan, settings, settings.head_optimizer)

    def finished(self, stack: Stack, findings: dict[str, Any]) -> Stack:
        return pruned(stack, findings["kept_filters"]) if "kept_filters" in findings else stack
