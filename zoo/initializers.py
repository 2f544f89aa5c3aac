"""Starting points for kernels."""

from typing import Any

import keras
import numpy as np
from keras import ops

from zoo.types import Shape, Tensor


@keras.saving.register_keras_serializable("layerwise")
class PassThrough(keras.initializers.Initializer):
    """A conv kernel whose first filters copy one input channel each; any others are random.

    A new block then starts by handing on what the stack has already learned. A picture's own one
    or three channels are not worth a filter each, so a kernel that reads them is all random.
    """

    def __init__(self, seed: int | None = None) -> None:
        self.seed = seed

    def __call__(self, shape: Shape, dtype: str | None = None) -> Tensor:
        height, width, inputs, filters = shape
        kernel = np.random.default_rng(self.seed).uniform(-1, 1, shape)
        kernel /= np.sqrt(height * width * inputs)
        copied = np.arange(min(inputs, filters) if inputs > 3 else 0)
        kernel[..., copied] = 0
        kernel[height // 2, width // 2, copied, copied] = 1
        return ops.convert_to_tensor(kernel.astype(dtype or "float32"))

    def get_config(self) -> dict[str, Any]:
        return {"seed": self.seed}
