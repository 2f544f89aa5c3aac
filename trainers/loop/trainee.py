"""Layers with an optimizer of their own, and all that a checkpoint must keep of the two."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from trainers.loop.optimizers import clear_momentum, make_optimizer, schedule, with_defaults
from trainers.settings import OptimizerSettings, at_layer
from zoo.types import Tensor

# What adaptive steps clip to, for the optimizers whose steps grow with the gradient.
_LONGEST_GRADIENT = 1.0


@dataclasses.dataclass(frozen=True)
class Plan:
    """How long layers train, and how. Layers count from 0, above any base.

    Attributes:
        steps: The steps of the layer that trains longest.
        layer: The first layer that this plan is for, which indexes per-layer flags.
        layer_steps: Each layer's own steps, after which its rate is 0; by default `steps`.
        shared_rate: The layer whose learning rate all take; by default each takes its own.
    """

    steps: int
    steps_per_epoch: int
    batch_size: int
    loss_scaling: bool
    layer: int = 0
    layer_steps: tuple[int, ...] = ()
    shared_rate: int | None = None

    def above(self, count: int) -> "Plan":
        """The plan for the layers that begin `count` layers higher."""
        return dataclasses.replace(self, layer=self.layer + count)

    def pace(self, settings: OptimizerSettings) -> tuple[float, int]:
        """The first layer's peak learning rate, and its number of steps."""
        rated = self.layer if self.shared_rate is None else self.shared_rate
        peak = at_layer(with_defaults(settings).learning_rate, rated)
        return peak, at_layer(self.layer_steps or (self.steps,), self.layer)

    def first_row(self) -> Tensor:
        """Where the calling replica's share of the batch begins."""
        replica = tf.distribute.get_replica_context()
        return replica.replica_id_in_sync_group * self.batch_size // replica.num_replicas_in_sync


class Trainee:
    """Layers trained by one optimizer, and their checkpoint state.

    A `partner` has other layers and another optimizer, and is stepped and stored with this one.
    It may have a partner in turn.
    """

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
        self.settings = settings = with_defaults(settings)
        self.trainable = [weight for layer in layers for weight in layer.trainable_weights]
        rate = schedule(settings, *plan.pace(settings), plan.steps_per_epoch)
        self.optimizer = self._inner = make_optimizer(settings, rate, self.layers, plan.layer)
        if plan.loss_scaling:
            self.optimizer = keras.optimizers.LossScaleOptimizer(self._inner, name="loss_scale")
        self.optimizer.build(self.trainable)

    def with_partners(self) -> list["Trainee"]:
        """This trainee, its partner, and so on: the order in which `apply` takes gradients."""
        return [self, *(self.partner.with_partners() if self.partner else ())]

    def apply(self, gradients: list[Tensor]) -> None:
        """The gradients of `trainable`, and then of the partner's."""
        if self.partner:
            self.partner.apply(gradients[len(self.trainable) :])
            gradients = gradients[: len(self.trainable)]
        if self.settings.weight_decay:
            replicas = tf.distribute.get_strategy().num_replicas_in_sync
            decay = self.optimizer.scale_loss(self.settings.weight_decay / replicas)
            gradients = [g + decay * w for g, w in zip(gradients, self.trainable, strict=True)]
        if self.settings.adaptive and self.settings.optimizer in ("sgd", "orthogonal"):
            gradients = _clipped(gradients, self.optimizer.scale_loss(_LONGEST_GRADIENT))
        if self.plan.loss_scaling:
            gradients = _overflow_everywhere(gradients)
        self.optimizer.apply(gradients, self.trainable)

    def start_epoch(self, epoch: int) -> None:
        """Clear the momentum of every optimizer whose rate drops now."""
        for each in self.with_partners():
            if epoch in (each.settings.rate_drops or ()):
                clear_momentum(each._inner)

    def variables(self) -> dict[str, Any]:
        """All that a checkpoint must hold, by name."""
        found = {weight.path: weight for layer in self.layers for weight in layer.weights}
        owner = self.layers[0].name
        for prefix, optimizer in (("loss_scale", self.optimizer), ("optimizer", self._inner)):
            for variable in optimizer.variables:
                if prefix == "optimizer" or variable.name in ("dynamic_scale", "step_counter"):
                    found[f"{prefix}/{owner}/{variable.name}"] = variable
        return found | (self.partner.variables() if self.partner else {})

    def bound_state(self) -> set[str]:
        """The names of those `variables` that hold a bound, or what its oracle remembers."""
        return {
            name for name in self.variables() if name.endswith(("_bounds", "_memory", "/limit"))
        }

    def bounds(self) -> dict[str, Any]:
        """Under constraints: each one's use and duality gap, the largest use, and the whole gap."""
        found: dict[str, Any] = {}
        for trainee in self.with_partners():
            found |= getattr(trainee._inner, "diagnostics", dict)()
        if not found:
            return {}
        return {
            "bound_usage": max(each.usage for each in found.values()),
            "duality_gap": sum(each.gap for each in found.values()),
            "bounds": {name: each._asdict() for name, each in found.items()},
        }

    def is_finite(self) -> bool:
        layers = [layer for each in self.with_partners() for layer in each.layers]
        return all(np.isfinite(w).all() for layer in layers for w in layer.get_weights())


def _clipped(gradients: list[Tensor], limit: Tensor) -> list[Tensor]:
    """Scale each replica's gradients alike, so that their sum is no longer than `limit`."""
    summed = tf.distribute.get_replica_context().all_reduce("SUM", gradients)
    factor = limit / tf.maximum(tf.linalg.global_norm(summed), limit)
    return [factor * each for each in gradients]


def _overflow_everywhere(gradients: list[Tensor]) -> list[Tensor]:
    """Spread one replica's overflow to all: Keras's loss scaling looks at its own only."""
    zero_or_nan = tf.add_n([tf.reduce_sum(gradient * 0) for gradient in gradients])
    shared = tf.distribute.get_replica_context().all_reduce("SUM", zero_or_nan)
    return [gradients[0] + shared, *gradients[1:]]
