import math

import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from zoo.layers import pooling

sides = st.integers(1, 11)


def maps(height, width):
    return np.random.default_rng(0).normal(size=(2, height, width, 3)).astype("float32")


def by_windows(x, rows, columns, reduce):
    cells = [[reduce(x[:, r, c], axis=(1, 2)) for c in columns] for r in rows]
    return np.transpose(cells, (2, 0, 1, 3))


@given(sides, sides, st.integers(1, 6), st.integers(1, 6))
def test_average_to_follows_the_bin_formula(height, width, rows, columns):
    def bins(side, n):
        return [slice(i * side // n, math.ceil((i + 1) * side / n)) for i in range(n)]

    x = maps(height, width)
    expected = by_windows(x, bins(height, rows), bins(width, columns), np.mean)
    actual = pooling.average_to(tf.constant(x), rows, columns)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@given(sides, sides)
def test_a_ragged_window_pools_its_own_cells(height, width):
    x = maps(height, width) - 3
    rows, columns = ([slice(i, i + 2) for i in range(0, side, 2)] for side in (height, width))
    for ours, reduce in ((pooling.max_pool, np.max), (pooling.average_pool, np.mean)):
        expected = by_windows(x, rows, columns, reduce)
        np.testing.assert_allclose(ours(tf.constant(x)), expected, atol=1e-5)


@given(sides, sides)
def test_space_to_depth_is_invertible(height, width):
    x = maps(height, width)
    restored = tf.nn.depth_to_space(pooling.space_to_depth(tf.constant(x)), 2)
    np.testing.assert_array_equal(restored[:, :height, :width], x)
