import itertools
import math

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import null_space
from scipy.optimize import linprog

from zoo import constraints as sets
from zoo.constraints.grid_variation import _splits

RADIUS = 3.0


def matrix(w):
    return np.asarray(w, float).reshape(-1, np.shape(w)[-1])


def singular(w):
    return np.linalg.svd(matrix(w), compute_uv=False)


def filters(w):
    return np.linalg.norm(matrix(w), axis=0)


def top(sizes, k):
    return np.sort(sizes, axis=None)[-k:].sum()


def few(sizes, k):
    return max(sizes.max(), sizes.sum() / min(k, sizes.size))


# A ball, with its norm and its dual norm in NumPy.
BALLS = {
    "FrobeniusBall": (sets.FrobeniusBall(RADIUS), np.linalg.norm, np.linalg.norm),
    "L1Ball": (sets.L1Ball(RADIUS), lambda w: abs(w).sum(), lambda g: abs(g).max()),
    "LInfBall": (sets.LInfBall(RADIUS), lambda w: abs(w).max(), lambda g: abs(g).sum()),
    "KSparseBall": (
        sets.KSparseBall(RADIUS, 4),
        lambda w: few(abs(w), 4),
        lambda g: top(abs(g), 4),
    ),
    "GroupBall": (sets.GroupBall(RADIUS), lambda w: filters(w).sum(), lambda g: filters(g).max()),
    "GroupBall of 2": (
        sets.GroupBall(RADIUS, 2),
        lambda w: few(filters(w), 2),
        lambda g: top(filters(g), 2),
    ),
    "NuclearBall": (
        sets.NuclearBall(RADIUS),
        lambda w: singular(w).sum(),
        lambda g: singular(g)[0],
    ),
    "SpectralBall": (
        sets.SpectralBall(RADIUS),
        lambda w: singular(w)[0],
        lambda g: singular(g).sum(),
    ),
}
ALL = {name: ball for name, (ball, *_) in BALLS.items()} | {
    "GridTVBall": sets.GridTVBall(RADIUS, 0.5),
    "NetworkTVBall": sets.NetworkTVBall(RADIUS, 0.5, math.inf),
}
shapes = st.sampled_from([(1, 1), (5, 3), (2, 9), (3, 3, 2, 4), (4, 2, 3)])
scales = st.sampled_from([1e-33, 1e-20, 1, 1e20, 1e36])
kinds = st.sampled_from(["normal", "tied", "constant", "one entry", "identity"])


def gradient(shape, kind="normal", seed=0):
    values = np.random.default_rng(seed).normal(size=shape)
    return {
        "normal": values,
        "tied": np.sign(values),
        "constant": np.ones(shape),
        "one entry": (values == values.max()) * -1.0,
        "identity": np.eye(*matrix(values).shape).reshape(shape),
    }[kind]


def test_the_table_has_every_set():
    assert set(sets.__all__) - set(ALL) == {"Ball", "ConstraintSet"}


@pytest.mark.parametrize("name", BALLS)
@given(shapes, kinds, scales, st.integers(0, 99))
def test_the_oracle_reaches_the_dual_norm_from_within_the_ball(name, shape, kind, scale, seed):
    (ball, norm, dual), g = BALLS[name], gradient(shape, kind, seed)
    atom = np.asarray(ball.oracle((g * scale).astype("float32")), float)
    assert atom.shape == shape
    assert norm(atom) <= RADIUS * (1 + 1e-5)
    assert np.vdot(g, atom) == pytest.approx(-RADIUS * dual(g), rel=1e-4)
    assert float(ball.norm(g * scale)) == pytest.approx(norm(g) * scale, rel=1e-5, abs=0)


@pytest.mark.parametrize("name", ALL)
@pytest.mark.parametrize("shape", [(4, 3), (3, 3, 2, 2), (5, 5, 1, 2)])
def test_zero_gives_zero_and_only_what_is_outside_shrinks(name, shape):
    ball, w = ALL[name], gradient(shape).astype("float32")
    np.testing.assert_array_equal(ball.oracle(0 * w), 0 * w)
    np.testing.assert_array_equal(ball.feasible(w / 1e3), w / 1e3)
    assert float(ball.usage(ball.feasible(w * 1e3))) == pytest.approx(1, rel=1e-5)


@pytest.mark.parametrize("name", ALL)
def test_a_set_survives_its_config(name):
    copy = keras.saving.deserialize_keras_object(keras.saving.serialize_keras_object(ALL[name]))
    assert vars(copy) == vars(ALL[name])


def test_the_nuclear_oracle_separates_close_singular_values():
    g = gradient((300, 200))
    value = np.vdot(g, sets.NuclearBall(1).oracle(g))
    assert value == pytest.approx(-singular(g)[0], rel=1e-5)


@pytest.mark.parametrize("name", ["NuclearBall", "SpectralBall", "GridTVBall"])
@pytest.mark.parametrize("kind", ["normal", "one entry"])
def test_trainings_atoms_are_feasible_and_nearly_the_best(name, kind):
    ball, g = ALL[name], tf.constant(gradient((5, 5, 2, 8), kind) / 5, tf.float32)
    memory = tf.zeros(ball.memory_size(g.shape))
    for _ in range(5):
        ((atom,), *_), memory = ball.quick_atoms([g], memory)
    assert ball.norm(atom) <= 1 + 1e-5
    share = 0.55 if name == "SpectralBall" else 0.95
    assert np.vdot(g, atom) >= share * np.vdot(g, ball.unit_atoms([g])[0][0])


def lowest(g, rows, p, radius, zero):
    """min <g, s> where |rows s|_p <= radius and zero s = 0. t >= |rows s| are unknowns too."""
    count, eye = len(rows), np.eye(len(rows))
    limit = np.ones((1, count)) if p == 1 else eye
    blocks = [[rows, -eye], [-rows, -eye], [np.zeros((len(limit), g.size)), limit]]
    bounds = [0] * 2 * count + [radius] * len(limit)
    equal = {"A_eq": np.pad(zero, [(0, 0), (0, count)])}
    equal["b_eq"] = np.zeros(len(zero))
    cost = np.pad(g.ravel(), (0, count))
    return linprog(cost, np.block(blocks), bounds, bounds=(None, None), **equal).fun


def grid_edges(grid):
    cells = list(np.ndindex(grid))
    eye, pairs = np.eye(len(cells)), itertools.combinations(enumerate(cells), 2)
    return np.array([eye[i] - eye[j] for (i, a), (j, b) in pairs if math.dist(a, b) == 1])


@pytest.mark.parametrize("grid", [(3, 3), (2, 2), (21,), (1, 5), (4, 4), (2, 2, 2), (5, 5), (7, 7)])
@pytest.mark.parametrize(("kind", "scale"), [("normal", 1e-30), ("tied", 1e30), ("constant", 1)])
def test_the_grids_oracle_solves_its_linear_program(grid, kind, scale):
    g, edges = gradient((*grid, 2, 2), kind), grid_edges(grid)
    atom = np.asarray(ALL["GridTVBall"].oracle(g * scale), float)
    for own, s in zip(*(each.reshape(-1, 4).T for each in (g, atom)), strict=True):
        best = lowest(own, edges, 1, RADIUS, zero=np.ones((1, own.size))) - 0.5 * abs(own.sum())
        assert own @ s == pytest.approx(best, rel=1e-3, abs=1e-5)
        assert abs(edges @ s).sum() <= RADIUS * (1 + 1e-5) and abs(s.mean()) <= 0.5 + 1e-6
    variation = abs(edges @ g.reshape(-1, 4)).sum(0).max()
    assert float(ALL["GridTVBall"].norm(g)) == pytest.approx(variation, rel=1e-5)


def test_a_3_by_3_grid_has_53_splits():
    assert len(_splits((3, 3))) == 53


def incidence(shapes):
    """A row for each neuron, and a column for each weight: 1 at its source, -1 at its target."""
    widths = [shapes[0][-2], *(shape[-1] for shape in shapes)]
    starts, eye = np.cumsum([0, *widths]), np.eye(sum(widths))
    columns = [
        eye[starts[k] + index[-2] % widths[k]] - eye[starts[k + 1] + index[-1]]
        for k, shape in enumerate(shapes)
        for index in np.ndindex(shape)
    ]
    return np.transpose(columns)


@pytest.mark.parametrize("shapes", [[(4, 5), (5, 3), (3, 2)], [(2, 2, 1, 3), (6, 2)], [(3, 2)]])
@pytest.mark.parametrize("p", [1, 2, math.inf])
@pytest.mark.parametrize(("kind", "scale"), [("normal", 1e-30), ("tied", 1e30), ("constant", 1)])
def test_the_networks_oracle_solves_its_program(shapes, p, kind, scale):
    ball, graph = sets.NetworkTVBall(RADIUS, 0.5, p), incidence(shapes)
    parts, circles = [gradient(shape, kind) for shape in shapes], null_space(graph).T
    g, s = (
        np.concatenate([np.ravel(each) for each in tensors])
        for tensors in (parts, ball.oracle([each * scale for each in parts]))
    )
    if p == 2:
        best = -RADIUS * np.linalg.norm(np.linalg.pinv(graph).T @ g)
    else:
        best = lowest(g, graph, p, RADIUS, zero=circles)
    assert g @ s == pytest.approx(best - 0.5 * np.linalg.norm(circles @ g), rel=1e-4)
    assert np.linalg.norm(graph @ s, p) <= RADIUS * (1 + 1e-5)
    assert np.linalg.norm(circles @ s) <= 0.5 * (1 + 1e-5)
    assert float(ball.norm(parts)) == pytest.approx(np.linalg.norm(graph @ g, p), rel=1e-5)


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda: sets.L1Ball(-1), "positive"),
        (lambda: sets.KSparseBall(1, 2.5), "count"),
        (lambda: sets.L1Ball().oracle([1.0]), "no radius"),
        (lambda: sets.NetworkTVBall(1).norm([np.ones((2, 3)), np.ones((4, 2))]), "chain"),
    ],
)
def test_mistakes_are_named(mistake, cause):
    with pytest.raises(ValueError, match=cause):
        mistake()
