"""Weights paired with the optimizer that trains them."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf

from trainers.loop.plan import Plan
from zoo.types import Tensor


class WeightGroup:
    """The trainable weights of some layers, and their optimizer.

    Args:
        layers: Built layers. A checkpoint keeps all of their variables.
        optimizer: Any Keras optimizer that has not been built.
        plan: Says whether the loss has to be scaled.
        weight_decay: This times each weight is added to its gradient.
        clip_norm: The greatest length of the whole gradient, once the replicas' are added.
        momentum_resets: The epochs at whose start the optimizer's momentum is cleared.
    """

    def __init__(
        self,
        layers: Sequence[keras.Layer],
        optimizer: keras.optimizers.Optimizer,
        plan: Plan,
        *,
        weight_decay: float = 0.0,
        clip_norm: float | None = None,
        momentum_resets: Collection[int] = (),
    ) -> None:
        self.layers = list(layers)
        self.weights = [weight for layer in layers for weight in layer.trainable_weights]
        self.optimizer = optimizer
        self.weight_decay, self.clip_norm = weight_decay, clip_norm
        self.momentum_resets = momentum_resets
        # What gradients are given to: the optimizer itself, or its wrapper for loss scaling.
        self._outer = optimizer
        if plan.loss_scaling:
            self._outer = keras.optimizers.LossScaleOptimizer(optimizer, name="loss_scale")
        self._outer.build(self.weights)

    @property
    def iterations(self) -> Tensor:
        """The number of updates so far."""
        return self._outer.iterations

    def scale_loss(self, loss: Tensor) -> Tensor:
        """Return a loss multiplied by the scale that `apply` expects of its gradients."""
        return self._outer.scale_loss(loss)

    def apply(self, gradients: list[Tensor]) -> None:
        """Update the weights, given this replica's share of their scaled gradients."""
        if not self.weights:  # Its layers are frozen.
            return
        if self.weight_decay:
            replicas = tf.distribute.get_strategy().num_replicas_in_sync
            decay = self.scale_loss(self.weight_decay / replicas)
            gradients = [g + decay * w for g, w in zip(gradients, self.weights, strict=True)]
        if self.clip_norm:
            gradients = _clipped(gradients, self.scale_loss(self.clip_norm))
        if self._outer is not self.optimizer:
            gradients = _overflow_everywhere(gradients)
        self._outer.apply(gradients, self.weights)

    def start_epoch(self, epoch: int) -> None:
        """Clear the optimizer's momentum, if this epoch is one of `momentum_resets`."""
        if epoch not in self.momentum_resets:
            return
        for momentum in getattr(self.optimizer, "momentums", ()):
            if momentum is not None:
                momentum.assign(keras.ops.zeros(momentum.shape))

    def named_variables(self) -> Iterator[tuple[str, Any]]:
        """Yield the layers' and the optimizer's variables, with their names in a checkpoint."""
        yield from ((each.path, each) for layer in self.layers for each in layer.variables)
        owner = self.layers[0].name
        for variable in self._outer.variables:
            if variable.name in ("dynamic_scale", "step_counter"):
                yield f"loss_scale/{owner}/{variable.name}", variable
        for variable in self.optimizer.variables:
            yield f"optimizer/{owner}/{variable.name}", variable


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
