"""The arithmetic behind int8, against simulations."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import special

from export.portable import fidelity, rounding
from zoo.pictures.reading import stream_views
from zoo.pictures.view import View
from zoo.tasks import Classes, Labels, Numbers


@given(st.integers(0, 99), st.sampled_from([64, 127]), st.sampled_from([1, 9]))
def test_rounding_errors_cancel_in_each_window_and_filter(seed, largest, cells):
    kernel = np.random.default_rng(seed).normal(size=(5, 12, cells))
    steps = abs(kernel).max((1, 2), keepdims=True) / largest
    whole = rounding.balanced(kernel, largest) / steps
    errors = whole - kernel / steps
    np.testing.assert_allclose(whole, whole.round(), atol=1e-9)
    assert abs(whole).max((1, 2)) == pytest.approx(largest) and abs(errors).max() < 1
    assert abs(errors.sum(2)).max() < 1 and abs(errors.sum((1, 2))).max() <= 0.5


def test_a_dead_filter_stays_zero():
    assert not rounding.balanced(np.zeros((2, 3, 9), "float32"), 64).any()


@pytest.mark.parametrize(("task", "width"), [(Classes(), 2), (Classes(), 10), (Labels(), 1)])
def test_the_expected_loss_is_what_a_calibrated_classifier_loses(task, width):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 4, (200_000, width)).astype("float32")
    noisy = logits + rng.normal(0, 0.2, logits.shape).astype("float32")
    if task == Classes():
        exact, found = special.softmax(logits, 1), special.softmax(noisy, 1)
        lost = exact.max(1) - exact[np.arange(len(exact)), found.argmax(1)]
    else:
        exact, found = special.expit(logits), special.expit(noisy)
        lost = np.where((exact > 0.5) == (found > 0.5), 0, abs(2 * exact - 1))
    assert fidelity.expected_loss(exact, found, task) == pytest.approx(lost.mean(), rel=0.25)


def test_a_quantitys_loss_is_that_of_its_r2():
    exact = np.random.default_rng(0).normal(50, 10, (100, 1)).astype("float32")
    assert fidelity.expected_loss(exact, exact + 1, Numbers((50,), (10,))) == pytest.approx(
        0.01, 1e-3
    )


def test_a_users_predictions_may_err_less_than_features():
    exact = dict.fromkeys(("features_2", "price"), np.array([[-1.0], [1.0]]))
    found = fidelity.damage(exact, {name: each + 0.07 for name, each in exact.items()}, None)
    assert found["features_2"] < 1 < found["price"]


def test_answers_that_are_not_numbers_are_the_worst_damage():
    exact = {"features": np.eye(3)}
    assert fidelity.damage(exact, {"features": np.full((3, 3), np.nan)}, None)["features"] > 1


@pytest.mark.parametrize(
    "view", [View(24, 20, 3, 0.8), View(30, 30, 1, stretch=True, interpolation="bicubic")]
)
def test_a_jpeg_that_is_decoded_reduced_keeps_its_view(view, tmp_path):
    coarse = Image.fromarray(np.random.default_rng(0).integers(0, 256, (9, 12, 3), "uint8"))
    sizes = {"a.jpg": (2301, 1705), "b.jpg": (701, 953), "c.jpg": (90, 70), "d.png": (800, 800)}
    for name, size in sizes.items():
        coarse.resize(size, Image.Resampling.BICUBIC).save(tmp_path / name)
    paths = [str(tmp_path / name) for name in sizes]
    exact, quick = (next(stream_views(paths, view, 4, pytest.fail, e))[1] for e in (True, False))
    gaps = abs(exact.astype(int) - quick).mean((1, 2, 3))
    assert gaps[:2].min() > 0 and gaps.max() < 0.6 and not gaps[2:].any()
