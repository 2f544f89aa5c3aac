import keras
import numpy as np
import pytest
from scipy.signal import correlate

import zoo
from tests import helpers
from zoo.layers import (
    AuxiliaryHead,
    BatchNorm,
    Ensemble,
    GreedyBlock,
    Preprocessing,
    clone,
)
from zoo.layers.block import DOWNSAMPLINGS

MAPS = np.random.default_rng(0).normal(size=(5, 7, 6, 3)).astype("float32")
# `Preprocessing` takes only values that a picture can have.
PICTURES = np.random.default_rng(0).random(MAPS.shape, "float32")

# Every public layer, which the round-trip tests below go through.
LAYERS = {
    "AuxiliaryHead": lambda: AuxiliaryHead(4, [GreedyBlock(2)], 2, 2, "channels", [5]),
    "BatchNorm": lambda: BatchNorm(momentum=0.5),
    "ConvRBM": lambda: zoo.layers.ConvRBM(4, 3, 3, "gaussian", 2.0, "same"),
    "LinearHead": lambda: zoo.layers.LinearHead(4, 2),
    "ProbabilisticMaxPooling": lambda: zoo.layers.ProbabilisticMaxPooling(3),
    "RBM": lambda: zoo.layers.RBM(4, sigma=2.0),
    "GreedyBlock": lambda: GreedyBlock(4, "invertible", use_bias=True),
    "DCGAN": lambda: zoo.layers.DCGAN(4, 3, seed=1),
    "DenseBlock": lambda: zoo.layers.DenseBlock(4),
    "ResidualUnit": lambda: zoo.layers.ResidualUnit(4, True, activate_output=True),
    "Preprocessing": lambda: Preprocessing((4, 4), [0.5], [0.2], 0.8),
}


def built(layer):
    layer(PICTURES)
    return helpers.scramble(layer)


def test_the_table_has_every_layer():
    assert set(LAYERS) | {"Ensemble", "clone"} == set(zoo.layers.__all__)


@pytest.mark.parametrize("name", LAYERS)
def test_a_users_model_survives_a_keras_file(name, tmp_path):
    model = helpers.scramble(keras.Sequential([keras.Input(MAPS.shape[1:]), LAYERS[name]()]))
    model.save(tmp_path / "model.keras")
    outputs = model(PICTURES)
    assert model.output_shape[1:] == outputs.shape[1:]
    np.testing.assert_array_equal(
        keras.saving.load_model(tmp_path / "model.keras")(PICTURES), outputs
    )


@pytest.mark.parametrize("name", LAYERS)
def test_a_bfloat16_clone_agrees_and_keeps_float32_weights(name):
    layer = built(LAYERS[name]())
    copy = clone(layer, "mixed_bfloat16")
    helpers.assert_same_weights(layer, copy) if layer.weights else None
    parts = [each for each in copy._flatten_layers() if type(each) is not keras.layers.InputLayer]
    assert {part.compute_dtype for part in parts} == {"bfloat16"}
    np.testing.assert_allclose(
        keras.ops.cast(copy(PICTURES), "float32"), layer(PICTURES), atol=0.06
    )


@pytest.mark.parametrize("training", [False, True])
def test_a_block_is_convolution_then_batch_norm_then_relu(training):
    block = built(GreedyBlock(2, use_bias=True))
    kernel, bias, gamma, beta, mean, variance, _ = (w.astype(float) for w in block.get_weights())
    padded = np.pad(MAPS, [(0, 0), (1, 1), (1, 1), (0, 0)]).astype(float)
    filters = [correlate(padded, kernel[None, ..., k], "valid") for k in range(2)]
    z = np.concatenate(filters, -1) + bias
    if training:
        mean, variance = z.mean((0, 1, 2)), z.var((0, 1, 2))
    expected = np.maximum(gamma * (z - mean) / np.sqrt(variance + 1e-5) + beta, 0)
    np.testing.assert_allclose(block(MAPS, training=training), expected, atol=1e-4)


@pytest.mark.parametrize("downsample", DOWNSAMPLINGS)
@pytest.mark.parametrize("padding", ["same", "valid"])
def test_a_frozen_block_gives_what_training_saw(downsample, padding):
    block = built(GreedyBlock(4, downsample, padding=padding))
    block.norm.batches.assign(0)
    trained = block(MAPS, training=True)  # The running statistics are now this batch's.
    assert trained.shape == block.compute_output_shape(MAPS.shape)
    frozen = block.frozen()
    assert frozen.norm is None and not frozen.trainable_weights
    np.testing.assert_allclose(frozen(MAPS), trained, atol=1e-4)


@pytest.mark.parametrize("shape", [(4, 3), (4, 2, 2, 3)])
def test_running_statistics_start_as_a_plain_average(shape):
    norm = BatchNorm()
    batches = np.random.default_rng(0).normal(5, 2, (6, *shape)).astype("float32")
    for batch in batches:
        norm(batch, training=True)
    flat = batches.reshape(6, -1, 3)
    for running, values in ((norm.mean, flat.mean(1)), (norm.variance, flat.var(1))):
        np.testing.assert_allclose(running, 0.8 * values[:5].mean(0) + 0.2 * values[5], rtol=1e-4)


def test_a_block_that_is_not_trainable_keeps_its_statistics():
    block = built(GreedyBlock(2))
    block.trainable = False
    np.testing.assert_array_equal(block(MAPS, training=True), block(MAPS))


def test_a_frozen_head_agrees():
    head = built(LAYERS["AuxiliaryHead"]())
    np.testing.assert_allclose(head.frozen()(MAPS), head(MAPS), atol=1e-5)


def test_the_ensemble_doubles_the_weight_with_each_layer():
    votes = list(np.eye(3, dtype="float32")[:, None])
    np.testing.assert_allclose(Ensemble()(votes), [[1 / 7, 2 / 7, 4 / 7]], rtol=1e-6)
