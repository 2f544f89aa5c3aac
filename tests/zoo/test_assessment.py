"""Scores and calibration, against scikit-learn and against probabilities that are known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special
from sklearn import metrics

import zoo
from tests import helpers
from zoo import calibration, early_exit
from zoo.assessment import assess
from zoo.tasks import Classes, Labels, Numbers

seeds = given(st.integers(0, 2**32 - 1))


def column(found, key):
    return [np.nan if row[key] is None else row[key] for row in found.by_name()]


@seeds
def test_the_scores_of_classes_are_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    outputs, truth = rng.dirichlet([1] * 4, 15), rng.integers(0, 4, 15)
    found, guesses = assess(Classes(), outputs, truth, "abcd"), outputs.argmax(1)
    theirs = metrics.precision_recall_fscore_support(
        truth, guesses, labels=range(4), average=None, zero_division=np.nan
    )
    np.testing.assert_allclose(
        [column(found, k) for k in ("precision", "recall", "f1", "pictures")], theirs
    )
    matrix = metrics.confusion_matrix(truth, guesses, labels=range(4))
    for pair in found.confusions():
        assert matrix["abcd".index(pair["truth"]), "abcd".index(pair["guess"])] == pair["pictures"]
    sureness = [each["probability"] for each in found.worst(99).values()]
    assert sureness == sorted(outputs.max(1)[guesses != truth], reverse=True)


@seeds
def test_the_scores_of_labels_and_numbers_are_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    outputs, truth = rng.random((20, 3)).round(1), np.float32(rng.random((20, 3)) < 0.4)
    truth[:2] = [[1], [0]]
    found = assess(Labels(), outputs, truth, "abc").scores(20)
    assert found["accuracy"] == metrics.accuracy_score(truth, outputs > 0.5)
    assert found["f1"] == pytest.approx(metrics.f1_score(truth, outputs > 0.5, average="micro"))
    expected = metrics.average_precision_score(truth, outputs)
    assert found["mean_average_precision"] == pytest.approx(expected)
    found = assess(Numbers(), outputs, truth, "abc")
    assert found.scores(20)["r2"] == pytest.approx(metrics.r2_score(truth, outputs), abs=1e-6)
    expected = metrics.root_mean_squared_error(truth, outputs, multioutput="raw_values")
    np.testing.assert_allclose(column(found, "rmse"), expected)


@pytest.mark.parametrize("task", [Labels(), Numbers()])
def test_answers_that_ignore_the_pictures_are_called_guesses(task):
    truth, noise = np.float32(np.random.default_rng(0).random((2, 200, 3)) < 0.3)
    assert assess(task, noise, truth, "abc").scores(200)["no_better_than_guessing"]
    assert not assess(task, truth, truth, "abc").scores(200)["no_better_than_guessing"]


def test_the_calibration_error_of_a_case_worked_by_hand():
    confidences, right = np.array([0.95, 1.0, 0.55, 0.55]), np.array([1, 0, 1, 1])
    assert calibration.expected_error(confidences, right) == pytest.approx((0.475 + 0.45) / 2)


@pytest.mark.parametrize("scale", [0.3, 4])
def test_a_known_temperature_and_known_shifts_are_found_again(scale):
    rng = np.random.default_rng(0)
    logits, shift = 2 * rng.normal(size=(6000, 5)), np.linspace(-2, 1, 5)
    classes = np.argmax(logits + rng.gumbel(size=logits.shape), 1)
    assert calibration.fit(logits / scale, classes).scale == pytest.approx(scale, rel=0.05)
    labels = np.float32(rng.random(logits.shape) < special.expit(logits + shift))
    found = calibration.fit(logits / scale, labels)
    assert found.scale == pytest.approx(scale, rel=0.05)
    np.testing.assert_allclose(found.shift, shift, atol=0.15)


def test_a_few_right_answers_make_no_head_certain():
    logits, truth = np.eye(3)[[0, 1, 2, 0]], np.array([0, 1, 2, 0])
    assert 0.6 < special.softmax(calibration.fit(logits, truth)(logits), 1).max() < 0.9


def test_a_calibration_holds_in_every_answer_and_survives_a_file(tmp_path):
    plain, pictures = helpers.random_stack(), helpers.bars(4, 10, 3)[0]
    scales = {"2": 2.0, "3": 0.5, "1,2,3": 3.0}
    calibrations = {key: calibration.Calibration(each) for key, each in scales.items()}
    plain.replaced(calibrations=calibrations).save(tmp_path / "stack.keras")
    stack = zoo.load(tmp_path / "stack.keras").frozen()

    def sharpened(probabilities, key):
        return special.softmax(scales.get(key, 1) * np.log(probabilities), 1)

    heads = [sharpened(plain.predict(pictures, layer=n), str(n)) for n in (1, 2, 3)]
    np.testing.assert_allclose(stack.predict(pictures, layer=2), heads[1], atol=1e-5)
    for found in (stack(pictures), stack.predict(pictures, early_exit=True)):
        np.testing.assert_allclose(found, heads[2], atol=1e-5)
    vote = sharpened(np.average(heads, 0, [1, 2, 4]), "1,2,3")
    np.testing.assert_allclose(stack.predict(pictures, ensemble=True), vote, atol=1e-5)
    assert list(stack.up_to(2).calibrations) == ["2"]
    assert not {"calibrations", "task", "origin"} & set(plain.get_config())


def test_a_later_exit_is_calibrated_on_the_harder_pictures_that_reach_it():
    rng, truth = np.random.default_rng(0), np.zeros(2000, int)
    easy, unsure = np.arange(2000) % 2 == 0, np.float32([0.4, 0.3, 0.3])
    # The last head says 80% and is right that often: always on easy pictures, and 60% on others.
    guesses = np.where(easy | (rng.random(2000) < 0.6), 0, 1)
    last = np.float32(0.1 + 0.7 * np.eye(3)[guesses])
    predictions = {1: np.where(easy[:, None], np.float32([0.98, 0.01, 0.01]), unsure), 3: last}
    plain = helpers.random_stack().with_exits({1: 0.9})
    stack = early_exit.calibrated(plain, predictions, truth)
    answers, exits, _ = early_exit.outcome(stack, predictions)
    assert answers[exits == 3].max(1) == pytest.approx(np.mean(guesses[~easy] == 0), abs=0.01)
    pictures, scale = helpers.bars(4, 10, 3)[0], stack.calibrations["exit 3"].scale
    late = stack.replaced(exit_thresholds={1: 2.0})
    expected = special.softmax(scale * np.log(plain.predict(pictures)), 1)
    np.testing.assert_allclose(late.predict(pictures, early_exit=True), expected, atol=1e-5)
    assert not stack.with_exits({2: 0.5}).calibrations and not stack.up_to(3).calibrations
