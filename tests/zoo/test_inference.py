"""Hierarchical inference, completion and whitening."""

import itertools

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from scipy.special import entr, softmax

import zoo
from tests import helpers
from zoo.belief.bases import bases
from zoo.belief.inference import Hierarchy
from zoo.layers import RBM, ConvRBM, Preprocessing, whitening


def network(*layers, size=(3, 5), whiten=False):
    preprocessing = Preprocessing(size, [0.5], [0.3], whiten=whiten)
    stack = helpers.scramble(zoo.Stack(preprocessing, layers, [None] * len(layers)))
    for layer in layers:
        layer.kernel.assign(layer.kernel * 3)
    return stack


@pytest.fixture(scope="module")
def tiny():
    """Eight units in two blocks, under two units, under two more."""
    return Hierarchy(network(ConvRBM(1, 2), ConvRBM(1, 1, 1), RBM(2)).blocks)


PICTURE = np.random.default_rng(0).random((1, 3, 5, 1), np.float32)


def posterior_means(model):
    """Each layer's marginals given the picture, by enumeration in NumPy."""
    (w1, b1, _, s1), (w2, b2, _, s2), (w3, b3, _, s3) = (x.get_weights() for x in model.layers)
    sent = sum(w1[r, t, 0, 0] * PICTURE[0, r : r + 2, t : t + 4, 0] for r, t in np.ndindex(2, 2))
    block = [np.zeros((2, 2)), *np.eye(4).reshape(4, 2, 2)]
    pairs = list(map(np.array, itertools.product([0, 1], repeat=2)))
    states, logs = [], []
    for left, right, h2, h3 in itertools.product(block, block, pairs, pairs):
        h1, pooled = np.hstack([left, right]), np.array([left.sum(), right.sum()])
        terms = (h1 * (sent + b1)).sum(), h2 @ (w2.item() * pooled + b2), h3 @ (h2 @ w3 + b3)
        states.append(np.concatenate([h1.ravel(), h2, h3]))
        logs.append(np.dot(terms, np.array([s1, s2, s3]) ** -2))
    return softmax(logs) @ np.array(states)


def flat(state):
    return np.hstack([np.reshape(units, (len(units), -1)) for units in state[1:]])


def test_gibbs_sweeps_sample_the_posterior_that_a_bottom_up_pass_misses(tiny):
    exact = posterior_means(tiny)
    state = tiny.bottom_up(PICTURE.repeat(20_000, 0), seed=0)
    assert np.abs(flat(state).mean(0) - exact).max() > 0.03
    for sweep in range(12):
        state = tiny.sweep(state, [1, sweep])
    np.testing.assert_allclose(flat(state).mean(0), exact, atol=0.012)


def test_mean_field_never_lowers_its_bound():
    layers = network(ConvRBM(3, 3), ConvRBM(4, 2, padding="same"), RBM(5), size=(9, 8)).blocks
    model = Hierarchy(layers)
    state = model.bottom_up(np.random.default_rng(0).random((1, 9, 8, 1), np.float32))
    bounds = []
    for number in [1, 2, 3, 2] * 4:
        off = [
            np.clip(1 - x.pooling.pooled(h), 0, 1) for x, h in zip(layers, state[1:], strict=True)
        ]
        bounds.append(
            sum(entr(np.array(p)).sum() for p in [*state[1:], *off]) - model.energy(state)[0]
        )
        state = model.update(state, number)
    assert np.diff(bounds).min() > -1e-3 and bounds[-1] > bounds[0] + 0.1


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("seed", [None, 3])
def test_completion_keeps_what_is_known_and_never_sees_what_is_not(whiten, seed):
    stack = network(ConvRBM(3, 3, visible="gaussian"), RBM(5), size=(9, 9), whiten=whiten)
    images, hidden = helpers.bars(2)[0], np.arange(81).reshape(9, 9) % 9 < 4
    result = zoo.complete(stack, images, hidden, 2, seed)
    np.testing.assert_array_equal(result[:, ~hidden], images[:, ~hidden])
    altered = np.where(hidden[..., None], 255 - images, images)
    np.testing.assert_array_equal(zoo.complete(stack, altered, hidden, 2, seed), result)
    for count in (1, 3):  # From here on, one graph serves every size of batch.
        others = zoo.complete(stack, np.resize(images, (count, 9, 9, 1)), hidden, 2, seed)
        assert np.abs(others[0] - result[0].astype(int)).max() <= (1 if seed is None else 255)


def test_a_greedy_stack_cannot_generate():
    with pytest.raises(zoo.InputError, match="no belief network"):
        zoo.sample(helpers.random_stack(), 1)


def test_a_basis_places_the_filters_below_by_its_positive_weights():
    first, second = network(ConvRBM(1, 3, 1), ConvRBM(1, 2, 1), size=(6, 6)).blocks
    second.kernel.assign(np.reshape([-5, 0, 0, 2], (2, 2, 1, 1)))
    expected = np.pad(2 * first.kernel.numpy()[..., 0, 0], [(1, 0), (1, 0)])
    np.testing.assert_allclose(bases([first, second])[0, ..., 0], expected, atol=1e-5)


MAPS = (
    gaussian_filter(np.random.default_rng(0).normal(size=(2, 20, 14, 3)), (0, 1, 1, 0)).astype("f")
    * 4
)


@pytest.mark.parametrize("channels", [1, 3])
def test_the_band_pass_is_scipys_difference_of_gaussians(channels):
    maps = MAPS[..., :channels]
    fine, coarse = (gaussian_filter(maps, (0, d, d, 0)) for d in (0.6, 2))
    np.testing.assert_allclose(whitening.band_pass(maps), fine - coarse, atol=1e-4)


def test_whitening_sets_the_variance_but_leaves_a_blank_blank():
    pixels = np.stack([np.clip(128 + 40 * MAPS[0], 0, 255), np.full((20, 14, 3), 77)])
    whitened = Preprocessing((20, 14), [0.5] * 3, [0.2] * 3, whiten=True)(pixels).numpy()
    assert np.mean(whitened[0] ** 2) == pytest.approx(0.1, rel=0.02)
    assert np.abs(whitened[1]).max() < 1e-3


def test_unwhitening_recovers_a_hole_from_its_whitened_values():
    known = np.ones((2, 20, 14, 1), "float32")
    known[:, 6:12, 4:10] = 0
    guess = whitening.extend(MAPS, known)
    whitened = whitening.band_pass(MAPS) * whitening.contrast_gain(
        whitening.band_pass(guess), known
    )
    assert np.std(whitening.unwhiten(whitened, guess, known) - MAPS) < 0.6 * np.std(guess - MAPS)
