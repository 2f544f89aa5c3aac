"""The heads of a base, against scikit-learn and against fitting again without each picture."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special
from sklearn import linear_model

from export.data.readers import Reader
from export.data.splits import Split
from trainers.transfer.linear import Problem
from trainers.transfer.ridge import Ridge
from zoo import calibration
from zoo.tasks import Classes, Labels, Numbers


@given(st.integers(0, 2**32 - 1), st.sampled_from([2, 7, 30]), st.sampled_from([3, 8, 99]))
def test_ridge_and_its_cross_validation_are_exact(seed, width, groups):
    rng = np.random.default_rng(seed)
    features, targets = (rng.normal(1, size=(14, n)).astype("float32") for n in (width, 2))
    weights, identities = rng.uniform(0.5, 2, 14), rng.permutation(14) % groups
    ridge = Ridge(features, targets, weights, identities)

    def fitted(rows):
        return linear_model.Ridge(2.0).fit(features[rows], targets[rows], weights[rows])

    for ours, theirs in zip(ridge.solution(2.0), ("coef_", "intercept_"), strict=True):
        np.testing.assert_allclose(ours.T, getattr(fitted(slice(None)), theirs), atol=1e-3)
    for rows in identities == identities[:3, None]:
        expected = fitted(~rows).predict(features[rows])
        np.testing.assert_allclose(ridge.left_out(2.0)[rows], expected, atol=2e-3)


def fitted(task, features, truth, balance=False):
    rng, several = np.random.default_rng(1), truth.ndim > 1
    labels, width = (
        (np.zeros(len(truth), int), truth.shape[1]) if several else (truth, truth.max() + 1)
    )
    fingerprints = rng.integers(2**63, size=len(truth))
    split = Split(Reader(), labels, labels, None, fingerprints, None, truth if several else None)
    model = Problem(task, width, split, balance, np.ones(len(truth), bool)).fit(features)
    return lambda given: np.asarray(task.outputs(np.float32(given @ model.kernel + model.bias)))


def blobs(labels, width, seed):
    centres = np.random.default_rng(0).normal(size=(labels.max() + 1, width)) * 2.5 / width**0.5
    noise = np.random.default_rng(seed).normal(size=(len(labels), width))
    return np.float32((centres[labels] + noise) * np.geomspace(0.01, 100, width) + 5)


@pytest.mark.parametrize(("classes", "width"), [(2, 8), (5, 8), (5, 200)])
def test_a_head_is_calibrated_and_as_good_as_logistic_regression(classes, width):
    labels, truth = np.arange(600) % classes, np.arange(4000) % classes
    features, new = blobs(labels, width, 1), blobs(truth, width, 2)
    answers = fitted(Classes(), features, labels)(new)
    right, spread = answers.argmax(1) == truth, features.std(0)
    peer = linear_model.LogisticRegression(max_iter=500).fit((features - 5) / spread, labels)
    assert right.mean() > peer.score((new - 5) / spread, truth) - 0.01
    assert calibration.expected_error(answers.max(1), right) < 0.04


@pytest.mark.parametrize("width", [8, 600])
def test_a_rare_class_is_learned_only_with_balance(width):
    labels, truth = np.repeat([0, 1], [500, 20]), np.arange(2000) % 2
    features, new = blobs(labels, width, 1), blobs(truth, width, 2)
    plain, balanced = (fitted(Classes(), features, labels, b)(new).argmax(1) for b in (False, True))
    assert balanced[truth == 1].mean() > max(0.55, plain[truth == 1].mean() + 0.05)
    assert balanced[truth == 0].mean() < 0.3


def test_labels_get_their_true_probabilities_and_quantities_their_units():
    rng = np.random.default_rng(0)
    features, kernel = np.float32(rng.normal(size=(3000, 6))), rng.normal(size=(6, 2))
    chances = special.expit(features @ kernel + [0, -4])
    labels = np.float32(rng.random(chances.shape) < chances)
    assert np.abs(fitted(Labels(), features, labels)(features) - chances).mean() < 0.02
    values = np.float32(features @ kernel * [1, 1000] + [0, 5000])
    task = Numbers(tuple(values.mean(0)), tuple(values.std(0)))
    np.testing.assert_allclose(fitted(task, features, values)(features), values, 0.01, 0.5)
