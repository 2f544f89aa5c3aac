"""What the loop trains, without knowing what kind it is."""

import abc
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from trainers.loop.optimizers import clear_momentum, make_optimizer
from trainers.settings import OptimizerSettings
from zoo import Stack
from zoo.layers import Preprocessing
from zoo.pictures.view import View
from zoo.types import Tensor

Sums = dict[str, Tensor]


@dataclasses.dataclass(frozen=True)
class Plan:
    """How long stages train, and how. `layer` indexes per-layer flags for the first of them."""

    steps: int
    steps_per_epoch: int
    batch_size: int
    loss_scaling: bool
    layer: int = 0


class Stage(abc.ABC):
    """Blocks with a local objective and an optimizer of their own."""

    def __init__(
        self, layers: Sequence[keras.Layer], plan: Plan, settings: OptimizerSettings
    ) -> None:
        self.layers = list(layers)
        self.plan = plan
        self.settings = settings
        self.trainable = [weight for layer in layers for weight in layer.trainable_weights]
        self.optimizer = self._inner = make_optimizer(
            settings, plan.layer, plan.steps, plan.steps_per_epoch
        )
        if plan.loss_scaling:
            self.optimizer = keras.optimizers.LossScaleOptimizer(self._inner, name="loss_scale")
        self.optimizer.build(self.trainable)

    @abc.abstractmethod
    def gradients(self, inputs: Tensor, labels: Tensor) -> tuple[Tensor, Sums, list[Tensor]]:
        """The maps for a stage above, sums over this replica's examples, and the gradients.

        The sums include "loss". The optimizer adds the replicas' gradients, so each is that of a
        sum divided by the global batch, and scaled by `optimizer.scale_loss`.
        """

    def step(self, inputs: Tensor, labels: Tensor) -> tuple[Tensor, Sums]:
        """Update once. The maps it returns are from before the update, and carry no gradient."""
        maps, sums, gradients = self.gradients(inputs, labels)
        if self.settings.weight_decay:
            replicas = tf.distribute.get_strategy().num_replicas_in_sync
            decay = self.optimizer.scale_loss(self.settings.weight_decay / replicas)
            gradients = [g + decay * w for g, w in zip(gradients, self.trainable, strict=True)]
        if self.plan.loss_scaling:
            gradients = _overflow_everywhere(gradients)
        self.optimizer.apply(gradients, self.trainable)
        return maps, sums

    def start_epoch(self, epoch: int) -> None:
        if epoch in (self.settings.rate_drops or ()):
            clear_momentum(self._inner)

    def variables(self) -> dict[str, Any]:
        """All that a checkpoint must hold, by name."""
        found = {weight.path: weight for layer in self.layers for weight in layer.weights}
        owner = self.layers[0].name
        for prefix, optimizer in (("loss_scale", self.optimizer), ("optimizer", self._inner)):
            for variable in optimizer.variables:
                if prefix == "optimizer" or variable.name in ("dynamic_scale", "step_counter"):
                    found[f"{prefix}/{owner}/{variable.name}"] = variable
        return found

    def findings(self) -> dict[str, Any]:
        """What `metrics.json` should say of the trained layer. A "warning" is shown as well."""
        return {}

    def is_finite(self) -> bool:
        return all(np.isfinite(w).all() for layer in self.layers for w in layer.get_weights())


def _overflow_everywhere(gradients: list[Tensor]) -> list[Tensor]:
    """Spread one replica's overflow to all: Keras's loss scaling looks at its own only."""
    zero_or_nan = tf.add_n([tf.reduce_sum(gradient * 0) for gradient in gradients])
    shared = tf.distribute.get_replica_context().all_reduce("SUM", zero_or_nan)
    return [gradients[0] + shared, *gradients[1:]]


class Method(abc.ABC):
    """A way to train `depth` layers. It counts them from 0, leaving out any base."""

    depth: int

    def preprocessing(self, view: View, mean: list[float], std: list[float]) -> Preprocessing:
        """The start of a new stack, given the training pictures' statistics."""
        return Preprocessing.of(view, mean, std)

    def next_stop(self, done: int) -> int:
        """With `done` layers frozen, how many there will be once the next ones have trained."""
        return done + 1

    @abc.abstractmethod
    def extend(self, stack: Stack, layers: range) -> tuple[Stack, list[int]]:
        """Add these layers, untrained. Also says how many of them each stage holds."""

    @abc.abstractmethod
    def stage(self, blocks: Sequence[keras.Layer], head: keras.Layer | None, plan: Plan) -> Stage:
        """The stage that trains these blocks, and the head on the last of them."""

    def illustrate(self, stack: Stack, folder: Path) -> None:  # noqa: B027
        """Write any pictures of the finished stack."""
