"""The log-likelihood of a dense binary RBM, by annealed importance sampling."""

import math
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from zoo.belief import sampling
from zoo.layers import RBM
from zoo.types import Seed, Tensor


class Estimate(NamedTuple):
    """In nats, with the standard error that the spread of the runs implies.

    AIS tends to underestimate the partition function, which flatters a likelihood.
    """

    value: float
    error: float


def log_likelihood(
    rbm: RBM, data: np.ndarray, runs: int = 100, temperatures: int = 10_000, seed: Seed = 0
) -> Estimate:
    """The mean of log P(v) over binary `data`."""
    partition = log_partition(rbm, data.mean(0), runs, temperatures, seed)
    free_energy = np.mean(rbm.free_energy(data), dtype=np.float64)
    return Estimate(float(-free_energy - partition.value), partition.error)


def log_partition(
    rbm: RBM, base_rates: np.ndarray, runs: int = 100, temperatures: int = 10_000, seed: Seed = 0
) -> Estimate:
    """log Z, annealed from independent visible units that are on at about `base_rates`."""
    if not rbm.fully_connected or rbm.visible != "binary":
        raise ValueError("AIS here needs a dense RBM with binary visible units.")
    weights = rbm.kernel, rbm.hidden_bias, tf.reshape(rbm.visible_bias, [-1])
    kernel, hidden_bias, visible_bias = (tf.cast(w * rbm.gain, tf.float64) for w in weights)
    rates = np.clip(np.ravel(base_rates).astype(np.float64), 1e-3, 1 - 1e-3)
    base = np.log(rates / (1 - rates))
    # The distribution changes fastest near the model's end, so the steps shrink there.
    betas = tf.constant(1 - np.linspace(1, 0, temperatures + 1) ** 2)

    def move(step: Tensor, visible: Tensor, log_weights: Tensor) -> tuple[Tensor, ...]:
        before, beta = betas[step], betas[step + 1]
        logits = visible @ kernel + hidden_bias
        log_weights += (beta - before) * tf.linalg.matvec(visible, visible_bias - base)
        log_weights += tf.reduce_sum(
            tf.nn.softplus(beta * logits) - tf.nn.softplus(before * logits), 1
        )
        first, second = sampling.split(sampling.fold(moves, step))
        hidden = sampling.bernoulli(tf.sigmoid(beta * logits), first)
        field = tf.matmul(hidden, kernel, transpose_b=True) + visible_bias
        drawn = sampling.bernoulli(tf.sigmoid((1 - beta) * base + beta * field), second)
        return step + 1, tf.ensure_shape(drawn, visible.shape), log_weights

    @tf.function(autograph=False)
    def anneal() -> Tensor:
        visible = sampling.bernoulli(tf.constant(np.tile(rates, (runs, 1))), start)
        state = 0, visible, tf.zeros(runs, tf.float64)
        return tf.while_loop(lambda step, *_: step < temperatures, move, state)[2]

    start, moves = sampling.split(seed)
    log_weights = anneal().numpy()
    ratios = np.exp(log_weights - log_weights.max())
    log_base = np.logaddexp(0, base).sum() + rbm.units * math.log(2)
    value = log_base + log_weights.max() + np.log(ratios.mean())
    return Estimate(float(value), float(ratios.std() / ratios.mean() / math.sqrt(runs)))
