"""SGD whose steps on conv kernels are orthogonalised, after Keller Jordan's Muon."""

import math
from typing import Any

import keras
from keras import ops

from zoo import keras_hooks
from zoo.constraints.base import as_matrix, length, unit
from zoo.constraints.singular import orthogonalize
from zoo.types import Tensor


@keras.saving.register_keras_serializable("layerwise")
class OrthogonalSGD(keras.optimizers.Optimizer):
    """Nesterov momentum d, applied by the rank of each weight w:

        conv kernel     w <- sqrt(c_out) w / |w| - rate * orthogonalize(d)
        dense kernel    w <- w - rate * dense_factor / fan_in * d
        anything else   w <- w - rate * vector_factor * d

    A conv kernel is one (kh * kw * c_in) x c_out matrix. Its fixed norm does the work of weight
    decay, and suits convolutions that batch norm follows.

    Args:
        learning_rate: A number or a schedule.
        momentum: For conv kernels; the other weights take 0.9.
        dense_factor: See above.
        vector_factor: See above.
        precision: What `orthogonalize` computes in. bfloat16 is accurate enough.
        own_norm: Whether a conv kernel keeps the norm that it has, in place of sqrt(c_out), with
            its steps scaled to match. A ResNet without batch norm needs that, since only its
            branches' small norms keep their sum in range.
    """

    def __init__(
        self,
        learning_rate: Any = 0.1,
        momentum: float = 0.6,
        dense_factor: float = 170.0,
        vector_factor: float = 8.0,
        precision: str = "float32",
        own_norm: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        keras_hooks.require(self, "_get_variable_index", user=type(self).__name__)
        self.momentum = momentum
        self.dense_factor = dense_factor
        self.vector_factor = vector_factor
        self.precision = precision
        self.own_norm = own_norm

    def build(self, variables: list[Any]) -> None:
        if not self.built:
            super().build(variables)
            self.momentums = self.add_optimizer_variables(variables, "momentum")

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        shape = tuple(variable.shape)
        rate = ops.cast(learning_rate, variable.dtype)
        gradient = ops.convert_to_tensor(gradient, variable.dtype, sparse=False)
        momentum = self.momentum if len(shape) > 2 else 0.9
        stored = self.momentums[self._get_variable_index(variable)]
        velocity = momentum * stored + gradient
        self.assign(stored, velocity)
        direction = gradient + momentum * velocity
        if len(shape) > 2:
            step = ops.reshape(orthogonalize(as_matrix(direction), dtype=self.precision), shape)
            moved = unit(variable, size=math.sqrt(shape[-1])) - rate * step
            self.assign(variable, unit(moved) * length([variable]) if self.own_norm else moved)
        else:
            factor = self.dense_factor / shape[0] if len(shape) == 2 else self.vector_factor
            self.assign_sub(variable, rate * factor * direction)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "momentum": self.momentum,
            "dense_factor": self.dense_factor,
            "vector_factor": self.vector_factor,
            "precision": self.precision,
            "own_norm": self.own_norm,
        }
