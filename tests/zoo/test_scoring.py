import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn.metrics import recall_score

from zoo import scoring


@given(st.integers(1, 5000), st.floats(0, 1))
def test_the_interval_is_wilsons(count, share):
    right = round(share * count)
    expected = binomtest(right, count).proportion_ci(method="wilson")
    assert scoring.interval(right / count, count) == pytest.approx(expected, abs=1e-6)


@given(st.integers(0, 999))
def test_balanced_accuracy_is_the_mean_recall_of_the_tested_classes(seed):
    guesses, labels = np.random.default_rng(seed).integers(0, 5, (2, 12))
    expected = recall_score(labels, guesses, labels=np.unique(labels), average="macro")
    assert scoring.scores(guesses, labels, "abcde", 12)["balanced_accuracy"] == pytest.approx(
        expected
    )


def test_a_high_accuracy_does_not_hide_a_class_that_is_never_found():
    labels = np.array([0] + [1] * 49)
    found = scoring.scores(np.ones(50, int), labels, ["defect", "ok"], 50)
    assert (found["accuracy"], found["balanced_accuracy"]) == (0.98, 0.5)
    assert scoring.failures(found, "It") == [
        "It is no better than guessing, as far as the test pictures show.",
        "It has not learned the class defect.",
    ]
    assert not scoring.failures(scoring.scores(labels, labels, ["defect", "ok"], 50), "It")


@pytest.mark.parametrize("shares", [[0.1] * 10, [0.8, 0.15, 0.05]])
def test_guesses_are_seldom_taken_for_skill_and_skill_is_seen(shares):
    rng, names = np.random.default_rng(0), "abcdefghij"
    verdicts = []
    for _ in range(300):
        labels, guesses = rng.choice(len(shares), (2, 200), p=shares)
        skilled = np.where(rng.random(200) < 0.4, labels, guesses)
        found = (scoring.scores(each, labels, names, 200) for each in (guesses, skilled))
        verdicts.append([each["no_better_than_guessing"] for each in found])
    caught, doubted = np.mean(verdicts, axis=0)
    assert caught > 0.95 and doubted < 0.1


def test_copies_do_not_narrow_the_interval():
    labels, guesses = np.array([0, 1] * 10), np.array([0, 1, 1, 1] * 5)
    once, tenfold = (
        scoring.scores(np.tile(guesses, n), np.tile(labels, n), "ab", 20) for n in (1, 10)
    )
    assert once == tenfold
