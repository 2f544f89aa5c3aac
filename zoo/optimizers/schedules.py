"""Learning-rate schedules that Keras lacks."""

from typing import Any

import keras
from keras import ops

from zoo.types import Tensor

_FIRST_FROZEN = 0.35


@keras.saving.register_keras_serializable("layerwise")
class Triangle(keras.optimizers.schedules.LearningRateSchedule):
    """Rises linearly to `peak` over the share `warmup` of `steps`, then falls linearly to 0.

    Each step takes the rate at its middle, so even a single step moves the weights.
    """

    def __init__(self, peak: float, steps: int, warmup: float = 0.05) -> None:
        self.peak = peak
        self.steps = steps
        self.warmup = warmup

    def __call__(self, step: Tensor) -> Tensor:
        done = (ops.cast(step, "float32") + 0.5) / self.steps
        height = ops.minimum(done / max(self.warmup, 1e-9), (1 - done) / (1 - self.warmup))
        return self.peak * ops.clip(height, 0, 1)

    def get_config(self) -> dict[str, Any]:
        return {"peak": self.peak, "steps": self.steps, "warmup": self.warmup}


def staggered(count: int) -> list[float]:
    """Return the fraction of a progressive run after which each of its layers is frozen.

    For example, `staggered(3)` is `[0.35, 0.675, 1.0]`.
    """
    return [1 - (1 - _FIRST_FROZEN) * above / max(count - 1, 1) for above in reversed(range(count))]
