"""Greedy layerwise learning: each block has an auxiliary head."""

from collections.abc import Sequence
from typing import Any

import keras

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
        return done + 1 if self.settings.schedule == "sequential" else self.depth

    def extend(self, stack: Stack, layers: range) -> tuple[Stack, list[int]]:
        end_to_end = self.settings.schedule == "end_to_end"
        for index in layers:
            stack = self.architecture.extend(stack, index, not end_to_end or index == layers[-1])
        return stack, [len(layers)] if end_to_end else [1] * len(layers)

    def stage(self, blocks: Sequence[keras.Layer], head: keras.Layer | None, plan: Plan) -> Stage:
        kind = PruningStage if at_layer(self.settings.prune, plan.layer) else SupervisedStage
        return kind(blocks, head, plan, self.settings)

    def finished(self, stack: Stack, findings: dict[str, Any]) -> Stack:
        return pruned(stack, findings["kept_filters"]) if "kept_filters" in findings else stack
