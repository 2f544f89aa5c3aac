"""SGD whose steps on conv kernels are orthogonalised, after Keller Jordan's Muon."""

import math
from typing import Any

import keras
from keras import ops

from zoo.types import Tensor


def orthogonalize(matrix: Tensor, steps: int = 3) -> Tensor:
    """Approximate U V' of the matrix U S V' by quintic Newton-Schulz iterations.

    Singular values end below 1.21; each step multiplies the small ones by about 3.4.
    """
    if matrix.shape[0] < matrix.shape[1]:
        return ops.transpose(orthogonalize(ops.transpose(matrix), steps))
    x = _rescaled(matrix, 1.0)
    for _ in range(steps):
        gram = ops.matmul(ops.transpose(x), x)
        x = 3.4445 * x + ops.matmul(x, 2.0315 * ops.matmul(gram, gram) - 4.775 * gram)
    return x


def _rescaled(tensor: Tensor, norm: float) -> Tensor:
    return tensor * (norm * ops.rsqrt(ops.sum(ops.square(tensor)) + 1e-24))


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
    """

    def __init__(
        self,
        learning_rate: Any = 0.1,
        momentum: float = 0.6,
        dense_factor: float = 170.0,
        vector_factor: float = 8.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.momentum = momentum
        self.dense_factor = dense_factor
        self.vector_factor = vector_factor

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
            step = ops.reshape(orthogonalize(ops.reshape(direction, (-1, shape[-1]))), shape)
            self.assign(variable, _rescaled(variable, math.sqrt(shape[-1])) - rate * step)
        else:
            factor = self.dense_factor / shape[0] if len(shape) == 2 else self.vector_factor
            self.assign_sub(variable, rate * factor * direction)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "momentum": self.momentum,
            "dense_factor": self.dense_factor,
            "vector_factor": self.vector_factor,
        }
