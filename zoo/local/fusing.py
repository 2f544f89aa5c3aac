"""Keras's batch normalisation by TensorFlow's fused kernel, on the same variables.

Keras composes it of a dozen operations in float32. Their gradient holds several copies of the maps
at once, and that is a large share of one part's memory.
"""

from typing import Any

import keras

from zoo.layers.normalization import fused
from zoo.types import Shape, Tensor


def with_fused_norms(model: keras.Model) -> keras.Model:
    """Return a functional model that shares this one's layers, and trains in less memory."""
    if keras.backend.backend() != "tensorflow" or not any(map(_can_fuse, model.layers)):
        return model
    return keras.models.clone_model(
        model, clone_function=lambda layer: _Fused(layer) if _can_fuse(layer) else layer
    )


def _can_fuse(layer: Any) -> bool:
    return (
        type(layer) is keras.layers.BatchNormalization
        and layer.input_spec.ndim == 4
        and layer.axis in (-1, 3)
        and not (layer.synchronized or layer.renorm or layer.activity_regularizer)
        and layer.variable_dtype == "float32"
        and layer.epsilon >= 1.001e-5  # The kernel raises a smaller one to this.
    )


class _Fused(keras.layers.Layer):
    def __init__(self, norm: keras.layers.BatchNormalization) -> None:
        super().__init__(name=norm.name, dtype=norm.dtype_policy)
        self.norm = norm
        self.supports_masking = True
        self.built = True

    def call(self, inputs: Tensor, training: bool | None = None, mask: Tensor = None) -> Tensor:
        norm = self.norm
        if mask is not None or not (training and norm.trainable):
            return norm(inputs, training=training, mask=mask)
        outputs, *batch = fused(inputs, norm.gamma, norm.beta, norm.epsilon)
        for moving, value in zip((norm.moving_mean, norm.moving_variance), batch, strict=True):
            moving.assign(moving * norm.momentum + value * (1 - norm.momentum))
        return outputs

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape
