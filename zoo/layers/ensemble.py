"""The vote of all heads."""

from collections.abc import Sequence

import keras

from zoo.types import Shape, Tensor


@keras.saving.register_keras_serializable("layerwise")
class Ensemble(keras.layers.Layer):
    """Averages J heads' probabilities, shallowest first, with weights 2^(j - 1) / (2^J - 1)."""

    def call(self, probabilities: Sequence[Tensor]) -> Tensor:
        weights = [0.5**age for age in reversed(range(len(probabilities)))]
        return sum(p * (w / sum(weights)) for p, w in zip(probabilities, weights, strict=True))

    def compute_output_shape(self, input_shape: Sequence[Shape]) -> Shape:
        return input_shape[0]
