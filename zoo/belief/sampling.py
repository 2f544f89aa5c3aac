"""The one module that samples. Seeds are stateless: the same seed gives the same draw.

Importing it imports TensorFlow Probability, so feed-forward code does not.
"""

import tensorflow as tf
import tensorflow_probability as tfp

from zoo.types import Seed, Tensor

tfd = tfp.distributions


def split(seed: Seed, count: int = 2) -> list[Tensor]:
    """Independent seeds from one."""
    return tf.unstack(tf.random.split(_pair(seed), count))


def fold(seed: Seed, number: Tensor) -> Tensor:
    """The seed for a step, or for a replica."""
    return tf.random.fold_in(_pair(seed), tf.cast(number, tf.int32))


def uniform(shape: Tensor, seed: Seed, dtype: tf.DType = tf.float32) -> Tensor:
    return tfd.Uniform(tf.zeros((), dtype), tf.ones((), dtype)).sample(shape, _pair(seed))


def bernoulli(probabilities: Tensor, seed: Seed) -> Tensor:
    noise = uniform(tf.shape(probabilities), seed, probabilities.dtype)
    return tf.cast(noise < probabilities, probabilities.dtype)


def normal(means: Tensor, deviation: Tensor, seed: Seed) -> Tensor:
    return means + deviation * tfd.Normal(0.0, 1.0).sample(tf.shape(means), _pair(seed))


def at_most_one(probabilities: Tensor, seed: Seed) -> Tensor:
    """Turn on unit i of the first axis with its probability, or none with what is left.

    One uniform draw against the running sums is a categorical draw, and a cheaper one.
    """
    noise = uniform(tf.shape(probabilities)[1:], seed)
    units, total, passed = [], 0.0, 0.0
    for probability in tf.unstack(probabilities):
        total += probability
        reached = tf.cast(noise < total, probabilities.dtype)
        units.append(reached - passed)
        passed = reached
    return tf.stack(units)


def _pair(seed: Seed) -> Tensor:
    # TFP takes a bare integer for a stateful seed.
    return tf.cast([seed, 0] if isinstance(seed, int) else seed, tf.int32)
