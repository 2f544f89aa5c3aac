"""What the bounded optimizers do when they are given no learning rate."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import zoo
from tests import helpers
from tests.zoo.test_constraints import BALLS, RADIUS
from tests.zoo.test_frank_wolfe import IMAGES, KINDS, LABELS, compiled
from zoo import constraints as sets
from zoo.constraints import singular
from zoo.optimizers import FrankWolfe, PathCG, PathSGD


def deep_plain_cnn(**options):
    keras.utils.set_random_seed(0)
    convs = [layers.Conv2D(4, 3, padding="same", activation="relu", **options) for _ in range(4)]
    top = layers.Flatten(), layers.Dense(3, **options)
    return keras.Sequential([keras.Input(IMAGES.shape[1:]), *convs, *top])


def stepped(optimizer, start, gradients):
    """A weight's value after each of these gradients."""
    weight = keras.Variable(start, dtype="float32")
    step, values = tf.function(lambda g: optimizer.apply([g], [weight]), autograph=False), []
    optimizer.build([weight])
    for gradient in gradients:
        step(tf.constant(gradient, "float32"))
        values.append(weight.numpy())
    return values


@pytest.mark.parametrize("radius", [None, 1.5])
def test_frank_wolfe_trains_a_plain_cnn_as_adam_does_in_the_same_ball(radius):
    clip = radius and keras.constraints.MaxNorm(radius, axis=None)
    ours = compiled(deep_plain_cnn(), FrankWolfe(constraint=sets.FrobeniusBall(radius)))
    adams = compiled(deep_plain_cnn(kernel_constraint=clip), keras.optimizers.Adam())
    for model in (ours, adams):
        model.fit(IMAGES, LABELS, 8, epochs=2, shuffle=False, verbose=0)
    helpers.assert_same_weights(ours, adams, 1e-3)


@pytest.mark.parametrize(
    "kind", [sets.FrobeniusBall, sets.L1Ball, sets.GroupBall, sets.NuclearBall]
)
@pytest.mark.parametrize("deviation", [1e-5, 0.1])
def test_a_derived_radius_leaves_room_for_any_start(kind, deviation):
    start, *gradients = np.random.default_rng(0).normal(size=(4, 100, 120))
    ours, adams = (
        stepped(optimizer, deviation * start, gradients)[-1]
        for optimizer in (FrankWolfe(constraint=kind()), keras.optimizers.Adam())
    )
    np.testing.assert_allclose(ours, adams, atol=1e-6)


def test_a_given_expansion_is_obeyed():
    optimizer = FrankWolfe(constraint=sets.FrobeniusBall(expansion=0.5))
    (weight,) = stepped(optimizer, [[0.03, 0.04]], [[[-1, -1]]])
    assert np.linalg.norm(weight) == pytest.approx(0.025)


@pytest.mark.parametrize("name", BALLS)
def test_the_nearest_point_is_in_the_set_and_no_other_is_nearer(name):
    ball, norm, dual = BALLS[name]
    outside = 4 * np.random.default_rng(0).normal(size=(2, 2, 3, 5)).astype("float32")
    nearest = ball.nearest([tf.constant(outside)], tf.constant([RADIUS]))[0].numpy()
    assert norm(nearest) == pytest.approx(RADIUS, rel=1e-4)
    # The projection maximises <outside - projection, s> over the set.
    away = outside - nearest
    assert np.vdot(away, nearest) == pytest.approx(RADIUS * dual(away), rel=1e-4)


@pytest.mark.parametrize("name", ["NuclearBall", "SpectralBall"])
@pytest.mark.parametrize("rank", [1, 20])
def test_a_quick_share_is_never_too_small(name, rank):
    ball, norm, _ = BALLS[name]
    left, right = np.random.default_rng(0).normal(size=(2, 30, rank))
    weight = (left @ right.T).astype("float32")
    ratio = ball.quick_share([tf.constant(weight)], tf.constant([RADIUS])) * RADIUS / norm(weight)
    assert 1 - 1e-5 <= ratio <= (1.03 if name == "SpectralBall" else 30**0.5)


@pytest.mark.parametrize(
    ("kind", "svd"),
    [*((kind, True) for kind in KINDS), (sets.NuclearBall, False), (sets.SpectralBall, False)],
)
def test_the_bound_holds_after_every_adaptive_step(kind, svd, monkeypatch):
    if not svd:
        monkeypatch.setattr(singular, "_MOST_SVD_WORK", 0)
    ball, (start, pull, *noise) = kind(0.2), np.random.default_rng(0).normal(size=(32, 2, 2, 3, 4))
    weights = stepped(FrankWolfe(0.02, ball, adaptive=True), start, pull + np.array(noise))
    assert 0.7 < max(map(ball.usage, weights)) <= 1 + 1e-5
    assert np.vdot(pull, weights[-1]) < 0.5 * np.vdot(pull, ball.oracle(pull))


def test_an_adaptive_path_step_is_the_rates_share_of_a_filters_length():
    model = keras.Sequential([keras.Input((1,)), *(layers.Dense(1, use_bias=False) for _ in "ab")])
    model.set_weights([np.array([[2.0]]), np.array([[3.0]])])
    gradients = np.array([[[50.0]], [[-0.1]]])
    PathSGD(model, 0.1, adaptive=True).apply(gradients, model.trainable_weights)
    np.testing.assert_allclose(np.ravel(model.get_weights()), [1.8, 3.3], rtol=1e-4)


def test_a_last_layer_of_zeros_takes_adams_step_under_layers_of_any_size():
    last = layers.Dense(1, use_bias=False, kernel_initializer="zeros")
    model = keras.Sequential([keras.Input((1,)), layers.Dense(1, use_bias=False), last])
    model.weights[0].assign([[1000.0]])
    PathCG(model).apply(np.array([[[0.0]], [[-1.0]]]), model.trainable_weights)
    np.testing.assert_allclose(np.ravel(model.get_weights()), [1000, 0.001], rtol=1e-4)


@pytest.mark.parametrize("make", [PathSGD, lambda model: PathCG(model, radius=0.5)])
def test_adaptive_path_steps_ignore_a_rescaling_and_keep_their_bound(make):
    inputs, targets = np.random.default_rng(0).normal(size=(2, 16, 3))

    def trained(factors):
        keras.utils.set_random_seed(0)
        model = keras.Sequential([keras.Input((3,)), layers.Dense(3, "relu"), layers.Dense(3)])
        below, _, above, _ = model.weights
        below.assign(below * factors)
        above.assign(above / factors[:, None])
        model.compile(make(model), "mse")
        for _ in range(20):
            model.train_on_batch(inputs, targets)
            assert isinstance(model.optimizer, PathSGD) or zoo.path_norm(model) <= 0.5 + 1e-5
        return model(inputs)

    even, skewed = trained(np.ones(3, "float32")), trained(np.float32([10, 0.1, 1]))
    np.testing.assert_allclose(skewed, even, atol=1e-4)


@pytest.mark.parametrize("make", [lambda model: FrankWolfe(), PathSGD, PathCG])
def test_adaptive_training_goes_on_from_a_keras_file(make, tmp_path):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((2,)), layers.Dense(3), layers.Dense(2)])
    model.compile(make(model), "mse", run_eagerly=True)
    batch = np.random.default_rng(0).normal(size=(2, 4, 2))
    model.train_on_batch(*batch)
    model.save(tmp_path / "model.keras")
    copy = keras.saving.load_model(tmp_path / "model.keras")
    for each in (model, copy):
        each.train_on_batch(*batch)
    assert copy.optimizer.adaptive
    helpers.assert_same_weights(model, copy, 1e-6)


@pytest.mark.parametrize("name", ["frank_wolfe", "path_cg", "path_sgd", "addons"])
def test_a_keras_file_of_format_1_takes_the_step_that_it_took_then(name):
    folder = helpers.ROOT / "tests/fixtures/format_1/optimizers"
    model = keras.saving.load_model(folder / f"{name}.keras")
    inputs = np.linspace(-1, 1, 12, dtype="float32").reshape(4, 3)
    model.train_on_batch(inputs, -inputs)
    expected = np.load(folder / "expected.npz")[name]
    np.testing.assert_allclose(model.get_weights()[0], expected, atol=1e-6)
