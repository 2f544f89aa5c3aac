"""The base of optimizers that bound several weights together, and so step them together."""

import re
from typing import Any, NamedTuple

import keras
from keras import ops

from zoo import keras_hooks
from zoo.constraints.base import dense
from zoo.optimizers import adam
from zoo.types import Tensor

_HOOKS = ("_backend_update_step", "_get_variable_index", "_var_key")
_ADAMS_RATE = 0.001


class Diagnosis(NamedTuple):
    """How a bound stands.

    Attributes:
        usage: The share of it that the weights take up, from 0 to 1.
        gap: The duality gap <g, w - s>, with the momentum for g. It is 0 at a stationary point.
    """

    usage: float
    gap: float


class JointOptimizer(keras.optimizers.Optimizer):
    """Keeps an average m <- momentum m + (1 - momentum) g, and hands `step` every gradient at once.

    A subclass has a classic step, which is the published one, and an `adaptive` step that needs no
    tuning. It takes the classic one by default if it is given a `learning_rate`.

    Under `tf.distribute` the gradients are first summed over the replicas. Each then takes the
    same step on its own copy of the weights.

    That takes private hooks of Keras. A Keras that lacks them is refused by the constructor, and
    one that no longer calls them is refused at the first step.
    """

    _CLASSIC_RATE = 0.001

    squares: list[Any]
    """For each weight that takes Adam's direction, the running average of its squared gradient."""

    def __init__(
        self, learning_rate: Any, momentum: float, adaptive: bool | None = None, **kwargs: Any
    ) -> None:
        keras_hooks.require(keras.optimizers.Optimizer, *_HOOKS, user=type(self).__name__)
        adaptive = learning_rate is None if adaptive is None else adaptive
        if learning_rate is None:
            learning_rate = _ADAMS_RATE if adaptive else self._CLASSIC_RATE
        rate = float(learning_rate) if isinstance(learning_rate, int) else learning_rate
        super().__init__(learning_rate=rate, **kwargs)
        if not 0 <= momentum < 1:
            raise ValueError(f"`momentum` must be at least 0 and below 1; got {momentum}.")
        self.momentum = momentum
        self.adaptive = adaptive
        self._hook_called = False
        keras_hooks.require(self, "_trainable_variables", user=type(self).__name__)

    def build(self, variables: list[Any]) -> None:
        super().build(variables)
        self.momentums = self.add_optimizer_variables(variables, "momentum")

    def step(self, gradients: dict[int, Tensor], rate: Tensor) -> None:
        """Update the weights. `gradients` is by index, and lacks those that have none."""
        raise NotImplementedError

    def averaged(self, index: int, gradients: dict[int, Tensor]) -> Tensor:
        """Advance a weight's momentum, and return it."""
        average = gradients.get(index, ops.zeros((), "float32"))
        if self.momentum or index not in gradients:
            average = self.momentum * dense(self.momentums[index]) + (1 - self.momentum) * average
        self.assign(self.momentums[index], average)
        return average

    def adams_direction(self, index: int, gradients: dict[int, Tensor], mean: Tensor) -> Tensor:
        """Advance a weight's average of squared gradients, and divide its momentum by the root."""
        squares = adam.averaged_squares(dense(self.squares[index]), gradients.get(index, 0.0))
        self.assign(self.squares[index], squares)
        return adam.direction(mean, squares, self.momentum, self.iterations + 1)

    def apply(self, grads: Any, trainable_variables: Any = None) -> None:
        """Take a step as any Keras optimizer does, and make sure that `step` was what took it."""
        super().apply(grads, trainable_variables)
        # While gradients accumulate, most calls rightly take no step.
        if len(grads) and not (self._hook_called or self.gradient_accumulation_steps):
            raise self._bypassed()

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        """Refuse Keras's public hook, which sees one weight at a time."""
        raise self._bypassed()

    def _bypassed(self) -> ValueError:
        return keras_hooks.unsupported(type(self).__name__, "does not call `_backend_update_step`")

    def _backend_update_step(self, gradients: list[Any], variables: list[Any], rate: Any) -> None:
        self._hook_called = True
        indices = map(self._get_variable_index, variables)
        summed = _summed_over_replicas([dense(each) for each in gradients])
        self.step(dict(zip(indices, summed, strict=True)), ops.cast(rate, "float32"))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"momentum": self.momentum, "adaptive": self.adaptive}


def path_of(variable: Any) -> str:
    """A Keras or TensorFlow variable's name, after those of its layers."""
    return re.sub(r":\d+$", "", getattr(variable, "path", None) or variable.name)


def check_step_size(learning_rate: Any) -> None:
    if isinstance(learning_rate, int | float) and not 0 <= learning_rate <= 1:
        raise ValueError(
            f"`learning_rate` is a share of the way to the atom, from 0 to 1; got {learning_rate}."
        )


def check_unconstrained(variable: Any) -> None:
    if variable.constraint is not None:
        raise ValueError(
            f"{path_of(variable)} has a Keras constraint, which acts after the step and could "
            "break the optimizer's bound. Remove one of the two."
        )


def _summed_over_replicas(gradients: list[Tensor]) -> list[Tensor]:
    if keras.backend.backend() != "tensorflow":
        return gradients
    import tensorflow as tf

    replica = tf.distribute.get_replica_context()
    return replica.all_reduce("SUM", gradients) if replica else gradients
