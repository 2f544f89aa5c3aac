"""Layers with an optimizer of their own, and all that a checkpoint must keep of the two."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from trainers.loop.optimizers import clear_momentum, make_optimizer, schedule
from trainers.settings import OptimizerSettings
from zoo.types import Tensor


@dataclasses.dataclass(frozen=True)
class Plan:
    """How long stages train, and how. `layer` indexes per-layer flags for the first of them."""

    steps: int
    steps_per_epoch: int
    batch_size: int
    loss_scaling: bool
    layer: int = 0

    def first_row(self) -> Tensor:
        """Where the calling replica's share of the batch begins."""
        replica = tf.distribute.get_replica_context()
        return replica.replica_id_in_sync_group * self.batch_size // replica.num_replicas_in_sync


class Trainee:
    """It steps and stores any `partner`, which has other layers and another optimizer, with it."""

    def __init__(
        self,
        layers: Sequence[keras.Layer],
        plan: Plan,
        settings: OptimizerSettings,
        partner: "Trainee | None" = None,
    ) -> None:
        self.partner = partner
        self.layers = list(layers)
        self.plan = plan
        self.settings = settings
        self.trainable = [weight for layer in layers for weight in layer.trainable_weights]
        rate = schedule(settings, plan.layer, plan.steps, plan.steps_per_epoch)
        self.optimizer = self._inner = make_optimizer(settings, rate, self.layers, plan.layer)
        if plan.loss_scaling:
            self.optimizer = keras.optimizers.LossScaleOptimizer(self._inner, name="loss_scale")
        self.optimizer.build(self.trainable)

    def apply(self, gradients: list[Tensor]) -> None:
        """The gradients of `trainable`, and then of the partner's."""
        if self.partner:
            self.partner.apply(gradients[len(self.trainable) :])
            gradients = gradients[: len(self.trainable)]
        if self.settings.weight_decay:
            replicas = tf.distribute.get_strategy().num_replicas_in_sync
            decay = self.optimizer.scale_loss(self.settings.weight_decay / replicas)
            gradients = [g + decay * w for g, w in zip(gradients, self.trainable, strict=True)]
        if self.plan.loss_scaling:
            gradients = _overflow_everywhere(gradients)
        self.optimizer.apply(gradients, self.trainable)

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
        return found | (self.partner.variables() if self.partner else {})

    def bounds(self) -> dict[str, Any]:
        """Under constraints: each one's use and duality gap, the largest use, and the whole gap."""
        found = self._inner.diagnostics() if hasattr(self._inner, "diagnostics") else {}
        if not found:
            return {}
        return {
            "bound_usage": max(each.usage for each in found.values()),
            "duality_gap": sum(each.gap for each in found.values()),
            "bounds": {name: each._asdict() for name, each in found.items()},
        }

    def is_finite(self) -> bool:
        layers = [*self.layers, *(self.partner.layers if self.partner else ())]
        return all(np.isfinite(w).all() for layer in layers for w in layer.get_weights())


def _overflow_everywhere(gradients: list[Tensor]) -> list[Tensor]:
    """Spread one replica's overflow to all: Keras's loss scaling looks at its own only."""
    zero_or_nan = tf.add_n([tf.reduce_sum(gradient * 0) for gradient in gradients])
    shared = tf.distribute.get_replica_context().all_reduce("SUM", zero_or_nan)
    return [gradients[0] + shared, *gradients[1:]]
