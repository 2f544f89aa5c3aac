import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf

from zoo.optimizers import ConditionalGradient


def stepped(optimizer, start, gradient, dtype="float32"):
    variable = tf.Variable(np.array(start, dtype))
    dense = not isinstance(gradient, tf.IndexedSlices)
    optimizer.apply_gradients([(tf.constant(gradient, dtype) if dense else gradient, variable)])
    return variable.numpy()


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("given", [float, tf.constant, tf.Variable, lambda x: lambda: x])
@pytest.mark.parametrize("ord", ["fro", "nuclear"])
def test_a_step_by_hand_with_every_kind_of_argument(dtype, given, ord):
    optimizer = ConditionalGradient(given(0.9), given(10.0), ord=ord)
    tolerance = 5e-3 if dtype == "float16" else 1e-6
    np.testing.assert_allclose(stepped(optimizer, [1, 2], [3, 4], dtype), [0.3, 1], atol=tolerance)
    config = optimizer.get_config()
    assert (config["learning_rate"], config["lambda_"]) == pytest.approx((0.9, 10))


@pytest.mark.parametrize("shape", [(5, 3), (2, 2, 3, 4)])
def test_the_nuclear_step_takes_the_exact_leading_pair(shape):
    start, gradient = np.random.default_rng(0).normal(size=(2, *shape))
    u, _, vt = np.linalg.svd(gradient.reshape(-1, shape[-1]))
    expected = 0.75 * start - 0.25 * 2 * np.outer(u[:, 0], vt[0]).reshape(shape)
    actual = stepped(ConditionalGradient(0.75, 2, ord="nuclear"), start, gradient, "float64")
    np.testing.assert_allclose(actual, expected, atol=1e-12)


@pytest.mark.parametrize("ord", ["fro", "nuclear"])
def test_a_sparse_gradient_sums_its_repeats_and_moves_only_its_rows(ord):
    rows = tf.IndexedSlices(tf.constant([[1.0], [4], [2]]), tf.constant([2, 0, 2]))
    actual = stepped(ConditionalGradient(0.5, 10, ord=ord), [[2], [2], [2]], rows)
    np.testing.assert_allclose(actual, [[-3], [2], [-2]], rtol=1e-6)


def test_its_config_attributes_and_keywords_are_addons():
    optimizer = ConditionalGradient(0.7, clipnorm=1.0, lr=1, decay=0.1, use_locking=True)
    expected = {"name": "ConditionalGradient", "learning_rate": 1, "lambda_": pytest.approx(0.01)}
    assert optimizer.get_config() == expected | {"epsilon": 1e-7, "ord": "fro", "clipnorm": 1}
    assert keras.saving.get_registered_name(type(optimizer)) == "Addons>ConditionalGradient"
    variable = tf.Variable([3.0])
    optimizer.lr, optimizer.lambda_ = 0.5, 4
    optimizer.minimize(lambda: variable**2, [variable])
    np.testing.assert_allclose(variable, [-0.5], rtol=1e-6)
    np.testing.assert_array_equal(stepped(optimizer, [8], [0]), [4])
    with pytest.raises(ValueError, match="fro"):
        ConditionalGradient(0.9, ord=2)
    with pytest.warns(UserWarning, match="near 1"):
        ConditionalGradient(0.01)


def test_it_fits_on_a_schedule_and_goes_on_from_a_keras_file(tmp_path):
    model = keras.Sequential([keras.Input((1,), dtype="int32"), keras.layers.Embedding(4, 2)])
    schedule = keras.optimizers.schedules.PolynomialDecay(0.9, 10, 0.99)
    model.compile(ConditionalGradient(schedule, lambda_=3), "mse")
    batch = np.array([[0], [3], [3]]), np.ones((3, 1, 2))
    losses = model.fit(*batch, epochs=5, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 2
    model.save(tmp_path / "model.keras")
    copy = keras.saving.load_model(tmp_path / "model.keras")
    for each in (model, copy):
        each.train_on_batch(*batch)
    np.testing.assert_array_equal(model.get_weights(), copy.get_weights())


@pytest.mark.parametrize(
    "callback",
    [
        keras.callbacks.ReduceLROnPlateau("loss", patience=0, min_delta=1e9),
        keras.callbacks.ReduceLROnPlateau("loss", factor=0.9, patience=0, min_delta=1e9),
        keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate * 0.95**epoch),
    ],
)
def test_a_callback_that_lowers_the_rate_cannot_erase_the_weights(callback):
    def trained(*callbacks):
        layer = keras.layers.Dense(1, kernel_initializer="ones")
        model = keras.Sequential([keras.Input((2,)), layer])
        model.compile(ConditionalGradient(0.99949, 203), "mse", run_eagerly=True)
        model.fit(
            np.eye(2), np.full(2, 3.0), epochs=4, shuffle=False, verbose=0, callbacks=callbacks
        )
        return layer.kernel.numpy()

    with pytest.warns(UserWarning, match="stays at 0.99949"):
        np.testing.assert_array_equal(trained(callback), trained())


def test_a_rate_that_is_raised_or_lowered_a_little_is_taken():
    optimizer = ConditionalGradient(0.9, 10)
    stepped(optimizer, [1], [1])
    with warnings.catch_warnings(action="error"):
        optimizer.lr = 0.99
    np.testing.assert_allclose(stepped(optimizer, [1], [1]), [0.89], rtol=1e-5)
    with pytest.warns(UserWarning, match="keeps only 0.5"):
        optimizer.lr = 0.5
    np.testing.assert_allclose(stepped(optimizer, [1], [1]), [-4.5], rtol=1e-5)


def test_a_schedule_is_warned_of_only_if_it_falls():
    schedules = keras.optimizers.schedules
    with pytest.warns(UserWarning, match="falls from 0.99949"):
        ConditionalGradient(schedules.CosineDecay(0.99949, 10_000))
    with pytest.warns(UserWarning, match="keeps only 0.001"):
        ConditionalGradient(schedules.ExponentialDecay(0.001, 100, 0.9))
    with warnings.catch_warnings(action="error"):
        ConditionalGradient(schedules.PolynomialDecay(0.999, 100, 1.0))
