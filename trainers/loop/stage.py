"""The unit that the loop steps: blocks with a local objective."""

import abc
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from trainers.loop.plan import Plan
from trainers.loop.weight_group import WeightGroup
from zoo.types import Tensor

Sums = dict[str, Tensor]
"""Metrics by name, each summed over one replica's examples. One of them is "loss"."""

Gradients = list[list[Tensor]]
"""For each of a stage's groups, the gradient of each of its weights."""


class Stage(abc.ABC):
    """Blocks that learn from an objective of their own, and pass no gradient down.

    Args:
        groups: The weights that it trains, each group with its optimizer.
        plan: How long it trains, and on what batches.
    """

    def __init__(self, groups: Sequence[WeightGroup], plan: Plan) -> None:
        self.groups = list(groups)
        self.plan = plan

    @property
    def trainable_weights(self) -> list[Any]:
        """The weights of all the groups."""
        return [weight for group in self.groups for weight in group.weights]

    @abc.abstractmethod
    def gradients(self, inputs: Tensor, labels: Tensor) -> tuple[Tensor, Sums, Gradients]:
        """Return the maps for the stage above, this replica's metrics, and its gradients.

        The optimizers add the replicas' gradients. So each is the gradient of a sum divided by
        `plan.batch_size`, and is scaled by its group's `scale_loss`.
        """

    def step(self, inputs: Tensor, labels: Tensor) -> tuple[Tensor, Sums]:
        """Update every group once, and return the maps and metrics from before the update."""
        maps, sums, gradients = self.gradients(inputs, labels)
        for group, own in zip(self.groups, gradients, strict=True):
            group.apply(own)
        return maps, sums

    def start_epoch(self, epoch: int) -> None:
        """Prepare for an epoch, counted from 0."""
        for group in self.groups:
            group.start_epoch(epoch)

    def named_variables(self) -> Iterator[tuple[str, Any]]:
        """Yield all that a checkpoint must hold. A subclass adds any state of its own."""
        for group in self.groups:
            yield from group.named_variables()

    def is_finite(self) -> bool:
        """Return whether no weight of its layers is NaN or infinite."""
        layers = [layer for group in self.groups for layer in group.layers]
        return all(np.isfinite(w).all() for layer in layers for w in layer.get_weights())

    def findings(self) -> dict[str, Any]:
        """Return what `metrics.json` should say of the trained layer. A "warning" is shown too."""
        return {}


class LossStage(Stage):
    """A stage whose groups all descend one loss. A subclass only has to write `objective`.

    The layers' own losses, such as those of regularizers, are added to it.
    """

    @abc.abstractmethod
    def objective(self, inputs: Tensor, labels: Tensor) -> tuple[Tensor, Sums]:
        """Run the layers, and return the maps for the stage above and this replica's metrics."""

    def gradients(self, inputs: Tensor, labels: Tensor) -> tuple[Tensor, Sums, Gradients]:
        """Differentiate the objective's "loss"."""
        first, *others = self.groups
        with tf.GradientTape() as tape:
            maps, sums = self.objective(inputs, labels)
            loss = sums["loss"] / self.plan.batch_size
            replicas = tf.distribute.get_strategy().num_replicas_in_sync
            for penalty in self._penalties():
                loss += tf.cast(penalty, loss.dtype) / replicas
            loss = first.scale_loss(loss)
        weights = [group.weights for group in self.groups]
        gradients = tape.gradient(loss, weights, unconnected_gradients="zero")
        for index, group in enumerate(others, 1):
            # Each group has a loss scale of its own.
            ratio = group.scale_loss(1.0) / first.scale_loss(1.0)
            gradients[index] = [ratio * each for each in gradients[index]]
        return maps, sums, gradients

    def _penalties(self) -> list[Tensor]:
        return [loss for group in self.groups for layer in group.layers for loss in layer.losses]
