"""RBMs small enough to enumerate, against an energy that is written out in NumPy."""

import itertools

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import correlate
from scipy.special import logsumexp, softmax

from tests.helpers import scramble
from zoo.belief import likelihood
from zoo.belief.contrastive import centred, contrast
from zoo.layers import RBM, ConvRBM, ProbabilisticMaxPooling

SHAPE = (3, 4, 1)


def bits(*shape):
    return np.array(list(itertools.product([0.0, 1.0], repeat=np.prod(shape)))).reshape(-1, *shape)


def tiny(kind, visible="binary"):
    """An RBM on 3 x 4 pictures. The conv one has 2 x 3 x 2 hidden units, so a ragged block."""
    rbm = ConvRBM(2, 2, 2, visible) if kind == "conv" else RBM(5, visible)
    rbm.build((None, *SHAPE))
    return scramble(rbm)


def hidden_states(rbm):
    if isinstance(rbm, RBM):
        return bits(1, 1, 5)
    states = bits(2, 3, 2)
    blocks = np.stack([states[:, :, :2].sum((1, 2)), states[:, :, 2:].sum((1, 2))], -1)
    return states[blocks.max((1, 2)) <= 1]


def energies(rbm, visible, hidden):
    """E for every pair, as (visible, hidden)."""
    kernel, b, c, sigma = (weight.astype(float) for weight in rbm.get_weights())
    if isinstance(rbm, RBM):
        sent = visible.reshape(len(visible), -1) @ kernel
    else:
        sent = np.concatenate(
            [correlate(visible, kernel[None, ..., k], "valid") for k in (0, 1)], -1
        )
    own = (visible - c) ** 2 / 2 if rbm.visible == "gaussian" else -visible * c
    coupling = (sent + b).reshape(len(visible), -1) @ hidden.reshape(len(hidden), -1).T
    return (own.sum((1, 2, 3))[:, None] - coupling) / sigma**2


def some_pictures(count=3):
    return np.random.default_rng(0).random((count, *SHAPE), np.float32)


every_rbm = pytest.mark.parametrize(
    ("kind", "visible"), list(itertools.product(["conv", "dense"], ["binary", "gaussian"]))
)


@every_rbm
def test_energy_free_energy_and_hidden_conditionals(kind, visible):
    rbm, pictures = tiny(kind, visible), some_pictures()
    states = hidden_states(rbm)
    table = energies(rbm, pictures, states)
    np.testing.assert_allclose(
        rbm.energy(pictures, states[-3:].astype("f")), table[:, -3:].diagonal(), atol=1e-4
    )
    np.testing.assert_allclose(rbm.free_energy(pictures), -logsumexp(-table, 1), atol=1e-4)
    marginals = np.tensordot(softmax(-table, 1), states, 1)
    np.testing.assert_allclose(rbm.hidden_probabilities(pictures), marginals, atol=1e-5)
    np.testing.assert_allclose(rbm(pictures), rbm.pooling.pooled(marginals), atol=1e-5)


@pytest.mark.parametrize("kind", ["conv", "dense"])
def test_binary_visible_conditionals(kind):
    rbm, pictures = tiny(kind), bits(*SHAPE)
    states = hidden_states(rbm)[-4:]
    expected = np.tensordot(softmax(-energies(rbm, pictures, states), 0).T, pictures, 1)
    np.testing.assert_allclose(rbm.visible_mean(states), expected, atol=1e-5)


def test_gaussian_visibles_are_normal_around_the_energys_minimum():
    rbm = tiny("conv", "gaussian")
    state = hidden_states(rbm)[-1:]
    mean = rbm.visible_mean(state).numpy()
    offset = some_pictures(1)
    rise = energies(rbm, mean + offset, state) - energies(rbm, mean, state)
    assert rise.item() == pytest.approx((offset**2).sum() / 2 / rbm.sigma.numpy() ** 2, rel=1e-4)
    noise = rbm.sample_visible(state.repeat(4000, 0), seed=0) - mean
    assert np.std(noise) == pytest.approx(rbm.sigma.numpy(), rel=0.02)


def test_hidden_samples_have_the_joint_frequencies():
    rbm, picture = tiny("conv"), some_pictures(1)
    states = hidden_states(rbm)
    samples = rbm.sample_hidden(picture.repeat(100_000, 0), seed=1).numpy()
    code = 2 ** np.arange(12)
    counts = np.bincount((samples.reshape(-1, 12) @ code).astype(int), minlength=4096)
    allowed = counts[(states.reshape(-1, 12) @ code).astype(int)]
    assert allowed.sum() == len(samples)
    expected = softmax(-energies(rbm, picture, states)[0]) * len(samples)
    assert ((allowed - expected) ** 2 / expected).mean() < 1.4


@pytest.mark.parametrize("kind", ["conv", "dense"])
def test_gibbs_chains_reach_the_models_moments(kind):
    rbm, pictures = tiny(kind), bits(*SHAPE).reshape(-1, 12)
    table = energies(rbm, pictures.reshape(-1, *SHAPE), hidden_states(rbm))
    probabilities = softmax(logsumexp(-table, 1))
    samples = rbm.gibbs(np.zeros((20_000, *SHAPE)), seed=2, steps=15).numpy().reshape(-1, 12)
    exact = pictures.T * probabilities @ pictures
    np.testing.assert_allclose(samples.T @ samples / len(samples), exact, atol=0.015)


@every_rbm
@pytest.mark.parametrize("persistent", [False, True])
def test_the_statistics_are_the_free_energys_gradient(kind, visible, persistent):
    rbm, data = tiny(kind, visible), some_pictures()
    found = contrast(rbm, data, 0, steps=2, chains=1 - data if persistent else None)
    negative, states = found.negative.numpy(), hidden_states(rbm)
    assert (np.isin(negative, (0, 1)).all()) == (persistent and visible == "binary")
    sharing = (6, 6, 12) if kind == "conv" else (1, 1, 1)
    for weight, gradient, positions in zip(
        rbm.trainable_weights, found.gradients, sharing, strict=True
    ):
        start, direction = weight.numpy(), np.random.default_rng(0).normal(size=weight.shape)
        gaps = []
        for step in (-0.01, 0.01):
            weight.assign(start + step * direction)
            ours, theirs = (
                -logsumexp(-energies(rbm, v, states), 1).sum() for v in (data, negative)
            )
            gaps.append((ours - theirs) * rbm.sigma.numpy() ** 2 / positions)
        weight.assign(start)
        assert np.vdot(gradient, direction) == pytest.approx((gaps[1] - gaps[0]) / 0.02, abs=2e-3)


def test_centring_is_a_step_in_the_centred_parameters():
    rng = np.random.default_rng(0)
    kernel, b, c, mu, nu = (rng.normal(size=s).astype("f") for s in [(4, 3), 3, 4, 4, 3])

    def uncentred(kernel, b, c):
        return kernel, b - tf.linalg.matvec(kernel, mu, True), c - tf.linalg.matvec(kernel, nu)

    # The map is linear, so a gradient goes back through its transpose and the step forward.
    start = [tf.Variable(0 * each) for each in (kernel, b, c)]
    with tf.GradientTape() as tape:
        weights = uncentred(*start)
        weights = [tf.identity(each) for each in weights]
    expected = uncentred(*tape.gradient(weights, start, [tf.constant(g) for g in (kernel, b, c)]))
    for ours, theirs in zip(centred([kernel, b, c], mu, nu), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_ais_finds_the_exact_likelihood():
    rbm, pictures = tiny("dense"), bits(*SHAPE).astype("float32")
    rbm.kernel.assign(rbm.kernel * 4)
    unnormalised = logsumexp(-energies(rbm, pictures, hidden_states(rbm)), 1)
    estimate = likelihood.log_likelihood(rbm, pictures[::100], runs=400, temperatures=300)
    exact = unnormalised[::100].mean() - logsumexp(unnormalised)
    assert abs(estimate.value - exact) < 4 * estimate.error < 0.2


@given(
    st.integers(1, 6),
    st.integers(6, 11),
    st.sampled_from([1, 3, 5]),
    st.sampled_from(["same", "valid"]),
)
def test_down_is_the_adjoint_of_up(size, side, channels, padding):
    rbm, rng = ConvRBM(3, size, padding=padding), np.random.default_rng(0)
    visible = rng.normal(size=(2, side, 7, channels)).astype("float32")
    rbm(visible)
    sent = scramble(rbm).up(visible)
    hidden = rng.normal(size=sent.shape).astype("float32")
    assert rbm.down(hidden).shape == visible.shape
    assert np.vdot(sent, hidden) == pytest.approx(np.vdot(visible, rbm.down(hidden)), abs=1e-2)


@given(st.integers(1, 4), st.integers(1, 7), st.integers(1, 7), st.sampled_from([1, 100, 1e20]))
def test_pooling_is_a_softmax_with_an_off_state_at_any_scale(size, height, width, scale):
    logits = (np.random.default_rng(0).normal(size=(2, height, width, 3)) * scale).astype("float32")
    pooling = ProbabilisticMaxPooling(size)
    pooled, partition = pooling(logits).numpy(), pooling.log_partition(logits).numpy()
    assert pooled.shape == pooling.compute_output_shape(logits.shape)
    for i, j in np.ndindex(pooled.shape[1:3]):
        block = logits[:, i * size : (i + 1) * size, j * size : (j + 1) * size].reshape(2, -1, 3)
        outcomes = np.pad(block.astype(float), [(0, 0), (1, 0), (0, 0)])
        np.testing.assert_allclose(pooled[:, i, j], 1 - softmax(outcomes, 1)[:, 0], atol=1e-5)
        np.testing.assert_allclose(partition[:, i, j], logsumexp(outcomes, 1), rtol=1e-5, atol=1e-5)
    assert set(np.unique(pooling.pooled(pooling.sample(logits, seed=0)[0]))) <= {0, 1}


def test_a_layer_takes_pictures_whose_size_is_not_known_until_it_runs():
    rbm = tiny("conv")
    dynamic = tf.function(rbm.hidden_probabilities, [tf.TensorSpec((None, None, None, 1))])
    np.testing.assert_allclose(
        dynamic(some_pictures()), rbm.hidden_probabilities(some_pictures()), atol=1e-6
    )
