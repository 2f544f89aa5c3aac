"""Batch normalisation for layers that are trained briefly and then frozen."""

from typing import Any

import keras
from keras import ops

from zoo.layers.building import check_built
from zoo.types import Shape, Tensor


@keras.saving.register_keras_serializable("layerwise")
class BatchNorm(keras.layers.Layer):
    """y = gamma (x - mean) / sqrt(variance + epsilon) + beta, over the last axis.

    Unlike Keras's layer, it weighs its first batches equally, so the running statistics owe
    nothing to their initial values; it always spans all replicas; and on one TensorFlow device
    it uses the fused kernel.

    Args:
        scale: Whether gamma is learned. Otherwise it is 1.
        center: Whether beta is learned. Otherwise it is 0.
        momentum: The weight of the past in the running statistics.
        epsilon: See above.
    """

    def __init__(
        self,
        scale: bool = True,
        center: bool = True,
        momentum: float = 0.8,
        epsilon: float = 1e-5,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.scale = scale
        self.center = center
        self.momentum = momentum
        self.epsilon = epsilon

    def build(self, input_shape: Shape) -> None:
        def weight(name: str, value: str, trainable: bool, shape: Shape = input_shape[-1:]) -> Any:
            return self.add_weight(shape, value, name=name, trainable=trainable, autocast=False)

        self.gamma = weight("gamma", "ones", True) if self.scale else None
        self.beta = weight("beta", "zeros", self.center)
        self.mean = weight("mean", "zeros", False)
        self.variance = weight("variance", "ones", False)
        self.batches = weight("batches", "zeros", False, ())

    def affine(self) -> tuple[Tensor, Tensor]:
        """The factor and offset per channel that the layer applies once it is frozen."""
        check_built(self)
        return self._affine(self.mean, self.variance)

    def call(self, inputs: Tensor, training: bool = False, relu: bool = False) -> Tensor:
        """Normalise, and then apply a ReLU if asked, which across replicas saves a pass."""
        activated = ops.relu if relu else lambda outputs: outputs
        if not (training and self.trainable):
            return activated(_apply(inputs, *self.affine()))
        replicas = _replicas()
        if replicas > 1:
            from zoo.layers.synchronized import normalized

            gamma = ops.ones_like(self.beta) if self.gamma is None else self.gamma
            gamma, beta = ops.copy(gamma), ops.copy(self.beta)
            outputs, mean, variance = normalized(inputs, gamma, beta, self.epsilon, relu)
        elif replicas == 1 and len(inputs.shape) == 4:
            outputs, mean, variance = fused(inputs, self.gamma, self.beta, self.epsilon)
        else:
            wide = ops.cast(inputs, self.variable_dtype)
            axes = list(range(len(inputs.shape) - 1))
            mean, variance = ops.moments(wide, axes)
            outputs = ops.cast(_apply(wide, *self._affine(mean, variance)), self.compute_dtype)
        share = ops.maximum(1 - self.momentum, 1 / (self.batches + 1))
        self.mean.assign(self.mean + share * (mean - self.mean))
        self.variance.assign(self.variance + share * (variance - self.variance))
        self.batches.assign(self.batches + 1)
        return outputs if replicas > 1 else activated(outputs)

    def _affine(self, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        factor = ops.rsqrt(variance + self.epsilon)
        if self.gamma is not None:
            factor = factor * self.gamma
        return factor, self.beta - mean * factor

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "scale": self.scale,
            "center": self.center,
            "momentum": self.momentum,
            "epsilon": self.epsilon,
        }


def fused(maps: Tensor, gamma: Any, beta: Any, epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
    """Normalise maps (B, H, W, C) by TensorFlow's kernel. Also returns their mean and variance.

    `gamma` and `beta` are Keras variables, or None for 1 and 0.
    """
    import tensorflow as tf

    scale = tf.ones(maps.shape[-1:]) if gamma is None else gamma.value
    offset = tf.zeros(maps.shape[-1:]) if beta is None else beta.value
    outputs, mean, unbiased = tf.compat.v1.nn.fused_batch_norm(maps, scale, offset, epsilon=epsilon)
    count = tf.cast(tf.size(maps, tf.int64) // maps.shape[-1], tf.float32)
    return outputs, mean, unbiased * (1 - 1 / count)


def _apply(inputs: Tensor, factor: Tensor, offset: Tensor) -> Tensor:
    return inputs * ops.cast(factor, inputs.dtype) + ops.cast(offset, inputs.dtype)


def _replicas() -> int:
    """How many TensorFlow replicas share the batch; 0 on another back end."""
    if keras.backend.backend() != "tensorflow":
        return 0
    import tensorflow as tf

    return tf.distribute.get_strategy().num_replicas_in_sync
