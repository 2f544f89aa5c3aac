import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from tests import helpers
from zoo import constraints as sets
from zoo.optimizers import FrankWolfe, PathCG, Triangle

KINDS = [getattr(sets, name) for name in sets.__all__ if name not in ("Ball", "ConstraintSet")]
IMAGES, LABELS = helpers.bars(48)
IMAGES = IMAGES.astype("float32") / 255


def cnn(policy="float32"):
    keras.utils.set_random_seed(0)
    return keras.Sequential(
        [
            keras.Input(IMAGES.shape[1:]),
            layers.Conv2D(4, 3, activation="relu", name="conv", dtype=policy),
            layers.MaxPooling2D(dtype=policy),
            layers.Flatten(dtype=policy),
            layers.Dense(8, "relu", name="dense", dtype=policy),
            layers.Dense(3, name="dense_1", dtype=policy),
        ]
    )


def compiled(model, optimizer):
    model.compile(optimizer, keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    return model


def kernels(model):
    return [weight for weight in model.weights if weight.name == "kernel"]


def test_two_steps_by_hand():
    kernel, bias = keras.Variable([[0.0, 20.0]]), keras.Variable([1.0])
    optimizer = FrankWolfe(0.1, sets.FrobeniusBall(10), momentum=0.5)
    optimizer.apply([np.array([[6.0, 0]]), np.array([-5.0])], [kernel, bias])
    np.testing.assert_allclose(kernel, [[-1, 9]], rtol=1e-6)
    optimizer.apply([np.array([[0, 4.0]]), np.array([-5.0])], [kernel, bias])
    np.testing.assert_allclose(kernel, [[-0.9 - 0.6, 8.1 - 0.8]], rtol=1e-6)
    np.testing.assert_allclose(bias, [1.2], rtol=1e-4)
    (found,) = optimizer.diagnostics().values()
    assert found == pytest.approx((np.hypot(1.5, 7.3) / 10, 1.5 * 4.5 + 2 * 15.3), rel=1e-5)


def test_it_converges_to_the_projection_onto_the_set():
    target, w = np.array([[3.0, -2.0, 0.5]]), keras.Variable(np.zeros((1, 3), "float32"))
    optimizer = FrankWolfe(Triangle(0.1, 300, 0), sets.L1Ball(2), momentum=0)
    step = tf.function(lambda: optimizer.apply([w - target], [w]), autograph=False)
    for _ in range(300):
        step()
    np.testing.assert_allclose(w, [[1.5, -0.5, 0]], atol=0.01)


@pytest.mark.parametrize("kind", KINDS)
def test_the_bound_holds_after_every_step_of_a_users_fit(kind):
    ball, model, usages = kind(0.2), cnn(), []
    groups = [kernels(model)] if ball.joint else kernels(model)
    assert min(map(ball.usage, groups)) > 1
    watch = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: usages.extend(map(ball.usage, groups))
    )
    compiled(model, FrankWolfe(0.3, ball)).fit(IMAGES, LABELS, 12, verbose=0, callbacks=[watch])
    assert 0.3 < max(usages) <= 1 + 1e-5
    assert all(each.gap >= 0 for each in model.optimizer.diagnostics().values())


@pytest.mark.parametrize("policy", ["float32", "mixed_bfloat16", "mixed_float16"])
@pytest.mark.parametrize("make", [lambda model: FrankWolfe(), PathCG])
def test_the_defaults_train_an_ordinary_cnn(make, policy):
    model = cnn(policy)
    model.dtype_policy = policy
    compiled(model, make(model)).fit(IMAGES, LABELS, 8, epochs=15, verbose=0)
    assert isinstance(model.optimizer, keras.optimizers.LossScaleOptimizer) == ("_f" in policy)
    np.testing.assert_array_equal(np.argmax(model(IMAGES), -1), LABELS)


def test_a_radius_is_derived_from_the_initial_weights_even_from_zeros():
    weights = [keras.Variable(np.full((50, 8), value, "float32")) for value in (0.5, 0)]
    FrankWolfe(1, sets.LInfBall(expansion=3)).apply([np.ones((50, 8))] * 2, weights)
    np.testing.assert_allclose(weights[0], -1.5, rtol=1e-6)
    np.testing.assert_allclose(weights[1], -3 / np.sqrt(50), rtol=0.1)


def test_sets_go_by_layer_and_vectors_are_free_unless_asked():
    def bounded(constraint, **options):
        model = compiled(cnn(), FrankWolfe(0.1, constraint, **options))
        model.train_on_batch(IMAGES, LABELS)
        return {"/".join(name.split("/")[-2:]) for name in model.optimizer.diagnostics()}

    ball = sets.L1Ball()
    assert bounded(ball) == {"conv/kernel", "dense/kernel", "dense_1/kernel"}
    assert bounded({"dense": ball}, constrain_vectors=True) == {"dense/kernel", "dense/bias"}
    assert bounded({"dense": None, "de*": ball, "conv/bias": ball}) == {
        "dense_1/kernel",
        "conv/bias",
    }
    with pytest.raises(ValueError, match="No layer or weight is called 'dens'"):
        bounded({"dens": ball})


def test_a_sparse_gradient_steps_as_its_dense_sum():
    rows = tf.IndexedSlices(
        tf.constant([[1.0, 2], [3, 4], [5, 6]]), tf.constant([2, 0, 2]), tf.constant([3, 2])
    )
    ours, theirs = (keras.Variable(np.ones((3, 2), "float32")) for _ in range(2))
    FrankWolfe(0.5).apply([rows], [ours])
    FrankWolfe(0.5).apply([np.array([[3.0, 4], [0, 0], [6, 8]])], [theirs])
    np.testing.assert_array_equal(ours, theirs)


def test_training_goes_on_from_a_keras_file(tmp_path):
    chain = sets.NetworkTVBall(p=np.inf)
    constraint = {"conv": sets.NuclearBall(), "dense_1": chain, "dense": chain}
    model = compiled(cnn(), FrankWolfe(Triangle(0.1, 9), constraint, momentum=0.5))
    model.train_on_batch(IMAGES, LABELS)
    model.save(tmp_path / "model.keras")
    copy = keras.saving.load_model(tmp_path / "model.keras")
    for each in (model, copy):
        each.train_on_batch(IMAGES[:5], LABELS[:5])
    helpers.assert_same_weights(model, copy, 1e-6)


@pytest.mark.parametrize(
    "make", [lambda model: FrankWolfe(0.05, sets.NuclearBall()), lambda model: PathCG(model, 0.05)]
)
def test_replicas_all_learn_what_one_device_does(make):
    def trained():
        model = cnn()
        compiled(model, make(model)).fit(IMAGES, LABELS, 16, shuffle=False, verbose=0)
        return model

    devices = [device.name for device in tf.config.list_logical_devices("CPU")[:2]]
    with tf.distribute.MirroredStrategy(devices, tf.distribute.ReductionToOneDevice()).scope():
        mirrored = trained()
    helpers.assert_same_weights(mirrored, trained(), 1e-4)
    for weight in mirrored.weights:
        np.testing.assert_array_equal(*weight.value.values)


def test_what_would_break_the_bound_is_refused():
    with pytest.raises(ValueError, match="from 0 to 1"):
        FrankWolfe(2.0)
    kernel = keras.Variable(np.ones((2, 2)))
    kernel.constraint = keras.constraints.UnitNorm()
    with pytest.raises(ValueError, match="Keras constraint"):
        FrankWolfe().build([kernel])


ON_JAX = """
import sys
sys.modules["tensorflow"] = None
import keras, numpy as np, zoo
from zoo.constraints import GridTVBall, NuclearBall

layers = keras.layers.Conv2D(2, 5, name="conv"), keras.layers.Flatten(), keras.layers.Dense(2)
model = keras.Sequential([keras.Input((6, 6, 1)), *layers])
smooth, thin = GridTVBall(0.5), NuclearBall(0.5)

def fit(optimizer):
    model.compile(optimizer, "mse")
    for _ in range(3):
        model.train_on_batch(np.ones((4, 6, 6, 1)), np.full((4, 2), 9.0))

fit(zoo.optimizers.FrankWolfe(0.5, {"conv": smooth, "*": thin}))
print(smooth.usage(layers[0].kernel), thin.usage(layers[2].kernel))
smooth, thin = GridTVBall(0.2), NuclearBall(0.2)
fit(zoo.optimizers.FrankWolfe(0.5, {"conv": smooth, "*": thin}, adaptive=True))
print(smooth.usage(layers[0].kernel), thin.usage(layers[2].kernel))
fit(zoo.optimizers.PathCG(model, 0.5, radius=0.1))
print(zoo.path_norm(model) / 0.1)
fit(zoo.optimizers.PathCG(model, radius=0.05))
print(zoo.path_norm(model) / 0.05)
"""


def test_the_bounds_hold_on_jax_without_tensorflow():
    _, output, errors = helpers.finish(helpers.start("-c", ON_JAX, KERAS_BACKEND="jax"))
    assert [0.3 < float(each) <= 1 + 1e-5 for each in output.split()] == [True] * 6, errors
