"""`zoo.Layerwise` under Keras's `fit`, against plain `fit` and gradients worked out by hand."""

import doctest
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import callbacks, layers, ops

import zoo
from tests import own_models
from tests.fitting import OPTIMIZERS, X, Y, compiled, fit, same
from tests.own_models import LOGITS, SPARSE, normal, perceptron
from zoo.local.fusing import with_fused_norms


def twin(model):
    copy = keras.models.clone_model(model)
    copy.set_weights(model.get_weights())
    return copy


@pytest.mark.parametrize("xla", [False, True])
def test_each_part_follows_the_gradient_of_its_own_head_alone(xla):
    local = compiled()
    local.compile(keras.optimizers.SGD(0.5), SPARSE, jit_compile=xla)
    weights = np.linspace(0.5, 2, len(Y), dtype="float32")
    expected, losses, passed = [], [], X
    for part, head in zip(local.parts, [*local.heads, lambda x: x], strict=True):
        with tf.GradientTape() as tape:
            passed = part(np.asarray(passed))
            chosen = tf.gather(head(passed), Y, batch_dims=1)
            losses.append(tf.reduce_mean(-weights * tf.math.log(chosen)))
        gradients = tape.gradient(losses[-1], part.weights)
        expected += [w.numpy() - 0.5 * g for w, g in zip(part.weights, gradients, strict=True)]
    logs = fit(local, sample_weight=weights)
    assert same(local.model.get_weights(), expected, 1e-6)
    assert same([logs[f"part_{n}_loss"][0] for n in (1, 2, 3)], losses, 1e-6)
    assert logs["loss"] == logs["part_3_loss"]


def test_one_part_is_plain_fit():
    penalty = {"kernel_regularizer": "l2", "activity_regularizer": "l1"}
    model = perceptron(**penalty)
    model.get_layer("b").trainable = False
    plain = twin(model)
    plain.compile("adam", SPARSE, metrics=["accuracy"], run_eagerly=True)
    local = compiled(model, "adam", metrics=["accuracy"], parts=1, after=None)
    options = {"class_weight": {0: 1, 1: 3, 2: 0.5}, "validation_data": (X, Y), "batch_size": 5}
    theirs, ours = fit(plain, **options), fit(local, **options)
    assert same(model.get_weights(), plain.get_weights(), 1e-6)
    assert ours.keys() == theirs.keys() | {"part_1_loss"}
    assert same([ours[name] for name in theirs], theirs.values(), 1e-6)
    assert same(local.evaluate(X, Y, verbose=0), plain.evaluate(X, Y, verbose=0), 1e-6)


def test_a_shared_layer_gets_both_gradients_and_one_penalty():
    def step(penalty):
        keras.utils.set_random_seed(0)
        shared, inputs = layers.Dense(5, kernel_regularizer=penalty), keras.Input((5,))
        middle = layers.Activation("tanh", name="a")(shared(inputs))
        model = keras.Model(inputs, layers.Dense(3, "softmax")(shared(middle)))
        local = compiled(model, keras.optimizers.SGD(1.0), after="a")
        before, loss = shared.kernel.numpy(), keras.losses.SparseCategoricalCrossentropy()
        with tf.GradientTape() as tape:
            passed = local.parts[0](X)
            total = loss(Y, local.heads[0](passed)) + loss(Y, local.parts[1](passed.numpy()))
        gradient = tape.gradient(total, shared.kernel)
        fit(local)
        return before - shared.kernel.numpy() - gradient, before

    assert np.allclose(step(None)[0], 0, atol=1e-6)
    rest, kernel = step(keras.regularizers.L2(0.1))
    assert np.allclose(rest, 0.2 * kernel, atol=1e-6)


def test_a_head_may_use_the_models_own_layer_which_one_optimizer_trains():
    model = perceptron()
    before = model.get_weights()
    fit(compiled(model, keras.optimizers.SGD(0.0), head=[model.layers[-1]] * 2))
    assert same(before, model.get_weights())


@pytest.mark.parametrize(("center", "policy"), [(True, "float32"), (False, "mixed_bfloat16")])
def test_fused_batch_norm_is_keras_own(center, policy):
    norm = layers.BatchNormalization(center=center, scale=center, momentum=0.5, dtype=policy)
    model = own_models.chain((3, 3, 2), layers.Conv2D(2, 1), norm)
    results = []
    for each in (twin(model), with_fused_norms(keras.Model(model.inputs[0], model.outputs[0]))):
        with tf.GradientTape() as tape:
            outputs = ops.cast(each(normal(3, 3, 2), training=True), "float32")
            loss = ops.mean(outputs**3)
        results.append([outputs, *tape.gradient(loss, each.trainable_weights), *each.get_weights()])
    assert not any(type(layer) is type(norm) for layer in each.layers)
    assert same(*results, 1e-5 if policy == "float32" else 0.05)


class Batches(keras.utils.PyDataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        return X[4 * index : 4 * index + 4], Y[4 * index : 4 * index + 4]


def test_every_kind_of_data_gives_the_same_weights():
    found = []
    for data in ((X, Y), [tf.data.Dataset.from_tensor_slices((X, Y)).batch(4)], [Batches()]):
        fit(local := compiled(), *data, batch_size=4 if len(data) == 2 else None)
        found.append(local.get_weights())
    assert same(found[0], found[1]) and same(found[0], found[2])


def test_loss_scaling_changes_nothing_and_an_overflow_is_skipped():
    def trained(scale):
        inner = keras.optimizers.SGD(0.1)
        outer = keras.optimizers.LossScaleOptimizer(inner, scale) if scale else inner
        local = compiled(optimizer=outer, head_optimizer="sgd")
        before = [each.numpy() for each in local.model.weights + local.heads[0].weights]
        fit(local, sample_weight=np.full(len(Y), 1e3 if scale > 1e30 else 1))
        return before, [each.numpy() for each in local.model.weights + local.heads[0].weights]

    assert same(trained(0)[1], trained(1024)[1], 1e-6)
    assert same(*trained(3e38))


def test_mixed_precision_reaches_the_heads_and_the_optimizer():
    keras.config.set_dtype_policy("mixed_float16")
    try:
        model = perceptron(layers.Dense(3, "softmax", dtype="float32"))
    finally:
        keras.config.set_dtype_policy("float32")
    local = compiled(model, head=None)
    assert isinstance(local.optimizer, keras.optimizers.LossScaleOptimizer)
    assert local.heads[0].network.layers[1].compute_dtype == "float16"
    losses = fit(local, epochs=6)["part_1_loss"]
    assert losses[-1] < losses[0]


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_the_compiled_optimizer_has_the_models_weights_alone(name):
    model = perceptron(layers.Dense(3))
    for layer in model.layers[:3]:
        layer.activation = keras.activations.relu
    local = compiled(model, OPTIMIZERS[name](model), LOGITS, head=None)
    logs = fit(local, epochs=4)
    assert len(local.optimizer._trainable_variables) == len(model.weights)
    assert all(logs[key][-1] < logs[key][0] for key in ("part_1_loss", "loss"))


def test_the_heads_rate_falls_with_the_models():
    local = compiled()
    fit(local, epochs=3, callbacks=[callbacks.LearningRateScheduler([0.1, 0.4, 0.1].__getitem__)])
    assert float(local.head_training.optimizer.learning_rate) == pytest.approx(0.002 / 4)


def test_a_frozen_layer_stays_and_a_frozen_top_is_refused():
    local = compiled()
    local.model.get_layer("a").trainable = False
    local.compile("sgd", SPARSE, run_eagerly=True)
    before = [part.get_weights() for part in local.parts]
    fit(local)
    kept = [same(old, part.get_weights()) for old, part in zip(before, local.parts, strict=True)]
    assert kept == [True, False, False]
    for layer in local.model.layers[2:]:
        layer.trainable = False
    local.compile("sgd", SPARSE)
    with pytest.raises(zoo.InputError, match="last part has no trainable weights"):
        fit(local)


@keras.saving.register_keras_serializable("tests")
class Reconstructing:
    def helper(self, cut):
        return keras.Sequential([keras.Input(cut.part.output.shape[1:]), layers.Dense(5)])

    def __call__(self, step):
        return ops.mean(ops.square(step.helper(step.given) - step.inputs))

    def get_config(self):
        return {}

    @classmethod
    def from_config(cls, config):
        return cls()


def test_an_objective_of_ones_own_trains_its_helpers():
    local = compiled(objective=Reconstructing(), head=layers.Dense(3, "softmax"))
    expected = np.mean(np.square(local.helpers[0](local.parts[0](X)) - X))
    before = local.helpers[0].get_weights()
    assert fit(local)["part_1_loss"][0] == pytest.approx(expected, rel=1e-5)
    assert not same(before, local.helpers[0].get_weights())


@pytest.mark.parametrize(
    "options",
    [
        {"head": None, "after": None, "parts": 3},
        {"objective": Reconstructing(), "head_optimizer": "rmsprop"},
    ],
)
def test_a_saved_file_goes_on_exactly(options, tmp_path):
    local = compiled(optimizer="adam", **options)
    local.model.compile("sgd", "mse")
    fit(local)
    local.save(tmp_path / "local.keras")
    loaded = keras.saving.load_model(tmp_path / "local.keras")
    assert fit(local) == fit(loaded)
    assert same(local.get_weights(), loaded.get_weights())


def test_the_model_needs_nothing_of_ours_afterwards(tmp_path):
    model, loss, x, y = own_models.CASES["maps"]()
    fit(compiled(model, loss=loss, head=None), x, y)
    model.save(tmp_path / "model.keras")
    assert b"layerwise" not in (tmp_path / "model.keras").read_bytes().lower()
    assert np.array_equal(keras.saving.load_model(tmp_path / "model.keras")(x), model(x))


def test_weights_that_an_objective_does_not_reach_are_named():
    local = compiled(objective=lambda step: ops.mean(step.head(ops.stop_gradient(step.given))))
    with pytest.warns(UserWarning, match="No loss reaches.*a/kernel"):
        fit(local)


def test_a_stored_file_opens_whole_and_trains_on():
    folder = Path(__file__).parents[1] / "fixtures/format_2/layerwise"
    local, expected = keras.saving.load_model(folder / "local.keras"), np.load(folder / "next.npz")
    fit(local)
    assert same(local.get_weights(), expected.values(), 1e-4)


def test_the_docstrings_example_runs():
    assert doctest.testmod(zoo.local.layerwise) == (0, 6)


def test_summary_has_each_parts_arithmetic(capsys):
    inputs = keras.Input((100,))
    hidden = layers.Dense(1000, name="a")(inputs)
    compiled(keras.Model(inputs, layers.Dense(3, "softmax")(hidden)), after="a").summary()
    first = capsys.readouterr().out.splitlines()[2].split()
    assert first[:5] == ["1", "a", "1000", "101,000", "0.20"]
    assert first[-2:] == ["3,003", "0.01"]


class OwnStep(keras.Sequential):
    def train_step(self, data):
        return {}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"schedule": "greedy"}, "must be one of"),
        ({"objective": "mse"}, "must be a function"),
        ({"head": "linear"}, "must be a layer"),
        ({"head": [None]}, "lists 1 heads for 3 parts"),
        ({"head": layers.Dense(4)}, r"gives \[\(4,\)\] for each example"),
        ({"head": layers.Dense(3)}, "ends in no activation, but the model ends in softmax"),
        ({"loss": None}, "no loss to learn from"),
        ({"model": OwnStep([keras.Input((5,)), *perceptron().layers])}, "`train_step` of its own"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(zoo.InputError, match=message):
        fit(compiled(**options))


SCRIPT = """
import os, sys
os.environ["KERAS_BACKEND"], replicas = sys.argv[1], int(sys.argv[2])
import contextlib, numpy as np
from tests.own_models import trained_by_each_schedule
scope = contextlib.nullcontext
if replicas > 1:
    import tensorflow as tf
    halves = [tf.config.LogicalDeviceConfiguration()] * replicas
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], halves)
    scope = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope
np.savez(sys.argv[3], *trained_by_each_schedule(scope))
"""


@pytest.fixture(scope="module")
def learned_here():
    return own_models.trained_by_each_schedule()


@pytest.mark.parametrize(("backend", "replicas"), [("jax", 1), ("tensorflow", 2)])
def test_jax_and_two_replicas_learn_the_same(backend, replicas, learned_here, tmp_path):
    command = [sys.executable, "-c", SCRIPT, backend, str(replicas), tmp_path / "found.npz"]
    subprocess.run(command, check=True)
    assert same(np.load(tmp_path / "found.npz").values(), learned_here, 1e-5)
