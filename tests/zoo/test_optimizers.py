import keras
import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from zoo.constraints.singular import orthogonalize
from zoo.optimizers import OrthogonalSGD, Triangle


def by_svd(matrix):
    """Newton-Schulz keeps the singular vectors, and puts the values through a polynomial."""
    u, s, vt = np.linalg.svd(matrix.astype(float), full_matrices=False)
    s /= np.linalg.norm(s)
    for _ in range(3):
        s = 3.4445 * s - 4.775 * s**3 + 2.0315 * s**5
    return u * s @ vt


@given(st.integers(1, 12), st.integers(1, 12), st.integers(-6, 6))
def test_orthogonalize_agrees_with_the_svd_at_any_scale(rows, columns, exponent):
    matrix = np.random.default_rng(rows).normal(size=(rows, columns)).astype("float32")
    actual = orthogonalize(tf.constant(matrix * 10.0**exponent))
    np.testing.assert_allclose(actual, by_svd(matrix), atol=2e-4)
    assert np.linalg.norm(actual, 2) < 1.21


def test_a_zero_gradient_gives_a_zero_step():
    np.testing.assert_array_equal(orthogonalize(tf.zeros((3, 2))), np.zeros((3, 2)))


def test_one_step_of_each_rank():
    rng = np.random.default_rng(0)
    shapes = [(3, 3, 2, 4), (5, 2), (2,)]
    start, gradients = ([rng.normal(size=s).astype("float32") for s in shapes] for _ in range(2))
    weights = [keras.Variable(value) for value in start]
    OrthogonalSGD(0.1, dense_factor=10, vector_factor=3).apply(gradients, weights)
    step = by_svd(gradients[0].reshape(18, 4)).reshape(shapes[0])
    expected = [
        2 * start[0] / np.linalg.norm(start[0]) - 0.1 * step,
        start[1] - 0.1 * 10 / 5 * 1.9 * gradients[1],
        start[2] - 0.1 * 3 * 1.9 * gradients[2],
    ]
    for weight, value in zip(weights, expected, strict=True):
        np.testing.assert_allclose(weight, value, atol=1e-5)


def test_a_kernel_that_keeps_its_own_norm_turns_as_far_as_any_other():
    start, gradient = np.random.default_rng(0).normal(0, 0.01, (2, 3, 3, 2, 4)).astype("float32")
    fixed, own = keras.Variable(start), keras.Variable(start)
    OrthogonalSGD().apply([gradient], [fixed])
    OrthogonalSGD(own_norm=True).apply([gradient], [own])
    expected = fixed.numpy() * np.linalg.norm(start) / np.linalg.norm(fixed.numpy())
    np.testing.assert_allclose(own, expected, atol=1e-7)


def test_the_triangle_by_hand_and_through_a_config():
    optimizer = OrthogonalSGD(Triangle(8.0, steps=5, warmup=0.2), momentum=0.3)
    copy = keras.optimizers.deserialize(keras.optimizers.serialize(optimizer))
    assert copy.momentum == 0.3
    rates = [float(copy._learning_rate(step)) for step in range(6)]
    np.testing.assert_allclose(rates, [4, 7, 5, 3, 1, 0], atol=1e-5)
