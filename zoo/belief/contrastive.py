"""Contrastive divergence: the likelihood's gradient, with a short chain for the model's half."""

from typing import NamedTuple

import keras
import tensorflow as tf

from zoo.belief import sampling
from zoo.layers.boltzmann import BoltzmannLayer
from zoo.types import Seed, Tensor

# Persistent CD needs no reconstruction, so it makes one of only this many examples.
_WATCHED = 8


class Contrast(NamedTuple):
    """One batch's statistics.

    Attributes:
        gradients: For the kernel, the hidden bias and the visible bias. They are those of
            sigma^2 (F(data) - F(negative)), summed over examples and averaged over the positions
            that share a weight.
        activations: Each hidden map's mean probability on the data, summed over examples.
        error: The mean squared error of the data's reconstruction.
        negative: Where the chain ended.
    """

    gradients: list[Tensor]
    activations: Tensor
    error: Tensor
    negative: Tensor


def contrast(
    rbm: BoltzmannLayer, data: Tensor, seed: Seed, steps: int = 1, chains: Tensor | None = None
) -> Contrast:
    """CD-k from the data, whose visible units are means; or persistent CD from `chains`."""
    # With one read of the kernel, the graph casts it to the compute dtype once.
    with keras.StatelessScope([(rbm.kernel, tf.identity(rbm.kernel.value))]):
        return _contrast(rbm, tf.cast(data, tf.float32), seed, steps, chains)


def _contrast(
    rbm: BoltzmannLayer, data: Tensor, seed: Seed, steps: int, chains: Tensor | None
) -> Contrast:
    first, *others = sampling.split(seed, steps + 1)
    if chains is None:
        hidden, positive = rbm.pooling.sample(rbm.hidden_logits(data), first)
        negative = rbm.visible_mean(hidden)
        residual = negative - data
        for each in others[1:]:
            negative = rbm.visible_mean(rbm.sample_hidden(negative, each))
    else:
        positive = rbm.hidden_probabilities(data)
        negative = rbm.gibbs(chains, others[0], steps)
        residual = rbm.visible_mean(positive[:_WATCHED]) - data[:_WATCHED]
    dreamt = rbm.hidden_probabilities(negative)
    activations = per_bias(positive, rbm.hidden_bias)
    gradients = [
        _correlation(rbm, [negative, data], [dreamt, positive]),
        per_bias(dreamt, rbm.hidden_bias) - activations,
        per_bias(negative - data, rbm.visible_bias),
    ]
    return Contrast(gradients, activations, tf.reduce_mean(tf.square(residual)), negative)


def centred(gradients: list[Tensor], visible_mean: Tensor, hidden_mean: Tensor) -> list[Tensor]:
    """A dense RBM's gradients, as if each unit had its mean subtracted (Melchior et al., 2016).

    The model is the same. Its kernel no longer has to learn the means, which otherwise takes a
    far smaller rate than the rest needs, and kills units on the way.
    """
    kernel, hidden_bias, visible_bias = gradients
    offsets, flat = tf.reshape(visible_mean, (-1, 1)), tf.reshape(visible_bias, (-1, 1))
    kernel -= tf.concat([offsets, flat], 1) @ tf.stack([hidden_bias, hidden_mean])
    return [
        kernel,
        hidden_bias - tf.matmul(offsets, kernel, transpose_a=True)[0],
        visible_bias - tf.reshape(kernel @ hidden_mean[:, None], visible_bias.shape),
    ]


def _correlation(rbm: BoltzmannLayer, visible: list[Tensor], hidden: list[Tensor]) -> Tensor:
    """The first pair's correlation less the second's.

    They nearly cancel, so they are one sum: half precision would round the difference away.
    """
    first, second = (tf.cast(each, rbm.compute_dtype) for each in visible)
    both = tf.concat([tf.cast(each, rbm.compute_dtype) for each in hidden], 0)
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(rbm.kernel.value)
        sent = rbm.up(tf.concat([first, -second], 0))
    return tape.gradient(sent, rbm.kernel.value, both) / both.shape[1:-1].num_elements()


def per_bias(units: Tensor, bias: Tensor) -> Tensor:
    """The sum over examples of the mean over the units that share each bias."""
    size = bias.shape.num_elements()
    total = tf.reduce_sum(tf.reshape(units, (-1, size)), 0)
    return tf.reshape(total, bias.shape) * (size / units.shape[1:].num_elements())
