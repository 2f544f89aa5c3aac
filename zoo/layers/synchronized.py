"""Batch normalisation across TensorFlow's replicas, with one all-reduce each way.

The work on the maps is compiled into four passes, which read and write them in their own
precision. The all-reduces lie between those, since XLA cannot hold one.
"""

import functools

import tensorflow as tf

from zoo.types import Tensor

_compiled = functools.partial(tf.function, jit_compile=True, autograph=False)


def normalized(
    inputs: Tensor, gamma: Tensor, beta: Tensor, epsilon: float, relu: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Normalise all replicas' inputs (B, ..., C) as one batch. Also returns its mean and variance.

    With z = (x - mean) / sqrt(variance + epsilon) and the output's gradient g, the input's is
    gamma (g - mean(g) - z mean(g z)) / sqrt(variance + epsilon).
    """
    replica = tf.distribute.get_replica_context()
    sums, squares, count = tf.unstack(replica.all_reduce("SUM", _sums(tf.stop_gradient(inputs))))
    mean = tf.stop_gradient(sums / count)
    variance = tf.stop_gradient(tf.maximum(squares / count - mean**2, 0))
    scale = tf.math.rsqrt(variance + epsilon)

    @tf.custom_gradient
    def apply(inputs: Tensor, gamma: Tensor, beta: Tensor) -> tuple[Tensor, object]:
        terms = tf.stack([mean, scale, gamma, beta])

        def gradients(given: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            own = _gradient_sums(inputs, given, terms, relu)
            means = replica.all_reduce("SUM", own) / count
            return _input_gradient(inputs, given, terms, means, relu), own[1], own[0]

        return _outputs(inputs, terms, relu), gradients

    return apply(inputs, gamma, beta), mean, variance


def _total(values: Tensor) -> Tensor:
    return tf.reduce_sum(values, list(range(values.shape.rank - 1)))


def _standardized(inputs: Tensor, terms: Tensor) -> tuple[Tensor, Tensor]:
    """z, and gamma z + beta."""
    mean, scale, gamma, beta = tf.unstack(terms)
    z = (tf.cast(inputs, terms.dtype) - mean) * scale
    return z, gamma * z + beta


def _passed(inputs: Tensor, given: Tensor, terms: Tensor, relu: bool) -> tuple[Tensor, Tensor]:
    """z, and g as it is before any ReLU."""
    (z, outputs), given = _standardized(inputs, terms), tf.cast(given, terms.dtype)
    return z, tf.where(outputs > 0, given, 0.0) if relu else given


@_compiled
def _sums(inputs: Tensor) -> Tensor:
    wide = tf.cast(inputs, tf.float32)
    count = tf.cast(tf.reduce_prod(tf.shape(wide, tf.int64)[:-1]), tf.float32)
    return tf.stack([_total(wide), _total(wide**2), tf.fill(wide.shape[-1:], count)])


@_compiled
def _outputs(inputs: Tensor, terms: Tensor, relu: bool) -> Tensor:
    _, outputs = _standardized(inputs, terms)
    return tf.cast(tf.nn.relu(outputs) if relu else outputs, inputs.dtype)


@_compiled
def _gradient_sums(inputs: Tensor, given: Tensor, terms: Tensor, relu: bool) -> Tensor:
    z, g = _passed(inputs, given, terms, relu)
    return tf.stack([_total(g), _total(g * z)])


@_compiled
def _input_gradient(
    inputs: Tensor, given: Tensor, terms: Tensor, means: Tensor, relu: bool
) -> Tensor:
    z, g = _passed(inputs, given, terms, relu)
    return tf.cast(terms[1] * terms[2] * (g - means[0] - z * means[1]), inputs.dtype)
