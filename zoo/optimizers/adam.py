"""Adam's arithmetic, for steps that Keras's own optimizer cannot take."""

from keras import ops

from zoo.types import Tensor

_SQUARES_MOMENTUM = 0.999


def averaged_squares(squares: Tensor, gradient: Tensor) -> Tensor:
    return _SQUARES_MOMENTUM * squares + (1 - _SQUARES_MOMENTUM) * ops.square(gradient)


def direction(mean: Tensor, squares: Tensor, momentum: float, steps: Tensor) -> Tensor:
    """mean / sqrt(squares), where both are running averages that began at 0, `steps` ago."""
    steps = ops.cast(steps, "float32")
    correction = ops.sqrt(1 - _SQUARES_MOMENTUM**steps) / (1 - momentum**steps)
    return correction * mean / (ops.sqrt(squares) + 1e-7)
