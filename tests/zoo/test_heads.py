"""The default heads: their shapes, their endings, and what they must not see."""

import keras
import numpy as np
import pytest
from keras import layers, ops

import zoo
from tests import own_models
from tests.own_models import CASES, normal, padded, perceptron, recurrent


def answers(model, x, after="a"):
    local = zoo.Layerwise(model, after=after)
    return np.asarray(local.heads[0](local.parts[0](x)))


@pytest.mark.filterwarnings("error:No loss reaches")
@pytest.mark.parametrize("name", CASES)
def test_heads_predict_the_models_outputs_and_learn(name):
    keras.utils.set_random_seed(0)
    model, loss, x, y = CASES[name]()
    # Steps this short go downhill from the first.
    local = zoo.Layerwise(model, after=["a", "b"], head_optimizer=keras.optimizers.SGD(1e-4))
    passed, shapes = x, [each.shape for each in keras.tree.flatten(model(x))]
    for part, head in zip(local.parts, local.heads, strict=False):
        passed = part(passed)
        assert [each.shape for each in keras.tree.flatten(head(passed))] == shapes
    local.compile(keras.optimizers.SGD(1e-4), loss, run_eagerly=True)
    first, last = (local.train_on_batch(x, y, return_dict=True) for _ in range(2))
    assert all(last[key] < first[key] for key in ("part_1_loss", "part_2_loss"))


@pytest.mark.parametrize("name", ["open_segmentation", "text"])
def test_heads_with_open_lengths_are_saved(name, tmp_path):
    model, _, x, _ = CASES[name]()
    local = zoo.Layerwise(model, after="a")
    local.save(tmp_path / "local.keras")
    loaded = keras.saving.load_model(tmp_path / "local.keras")
    assert np.array_equal(*(each.heads[0](each.parts[0](x)) for each in (local, loaded)))


class Opaque(layers.Layer):
    def __init__(self, function):
        super().__init__()
        self.function, self.dense = function, layers.Dense(3, kernel_initializer="zeros")

    def build(self, shape):
        self.dense.build(shape)

    def call(self, inputs):
        return self.function(self.dense(inputs))


def sums_to_one(values):
    return np.allclose(values.sum(-1), 1) and values.min() >= 0


@pytest.mark.parametrize(
    ("ending", "holds"),
    [
        (lambda: [layers.Dense(3), layers.Dropout(0.5), layers.Softmax()], sums_to_one),
        (lambda: [Opaque(ops.softmax)], sums_to_one),
        (lambda: [Opaque(ops.log_softmax)], lambda v: sums_to_one(np.exp(v))),
        (lambda: [Opaque(ops.sigmoid)], lambda v: 0 < v.min() < v.max() < 1 and not sums_to_one(v)),
        (lambda: [Opaque(ops.exp)], lambda v: v.min() > 0),
        (lambda: [Opaque(ops.copy)], lambda v: v.min() < 0 < v.max()),
        (
            lambda: [layers.Dense(1), layers.Normalization(mean=900, variance=4, invert=True)],
            lambda v: np.allclose(v, 900, atol=20),
        ),
        (
            lambda: [layers.Dense(4), layers.UnitNormalization()],
            lambda v: np.allclose(np.linalg.norm(v, axis=-1), 1),
        ),
    ],
)
def test_a_head_ends_as_its_model_does(ending, holds):
    keras.utils.set_random_seed(0)
    assert holds(answers(perceptron(*ending()), normal(5)))


def test_a_head_for_every_token_sees_no_later_one():
    model = recurrent(layers.TimeDistributed(layers.Dense(3, "softmax")))
    tokens = 1 + own_models.integers(8, 20)
    changed = np.concatenate([tokens, tokens + (np.arange(20) >= 11)])
    first, second = np.split(answers(model, changed), 2)
    assert sums_to_one(first)
    assert np.allclose(first[:, :11], second[:, :11], atol=1e-6)
    assert not np.allclose(first[:, 11], second[:, 11], atol=1e-3)


@pytest.mark.parametrize("per_token", [False, True])
def test_padding_counts_for_nothing_in_a_heads_loss(per_token):
    pooling = [] if per_token else [layers.GlobalAveragePooling1D()]
    model = recurrent(*pooling, layers.Dense(3, "softmax"))
    local = zoo.Layerwise(model, after="a", head_optimizer=keras.optimizers.SGD(0.0))
    local.compile(keras.optimizers.SGD(0.0), own_models.SPARSE, run_eagerly=True)
    tokens, labels = padded(), own_models.integers(3, *[7] * per_token)
    first = local.train_on_batch(tokens, labels, return_dict=True)
    table = model.layers[0].embeddings
    table.assign(table + 5.0 * (np.arange(10) == 0)[:, None])
    labels = np.where(tokens == 0, 2, labels) if per_token else labels
    assert local.train_on_batch(tokens, labels, return_dict=True) == pytest.approx(first)


def test_channels_first_maps_keep_their_layout():
    options = {"padding": "same", "data_format": "channels_first"}
    steps = layers.Conv2D(4, 3, name="a", **options), layers.Conv2D(2, 1, **options)
    local = zoo.Layerwise(own_models.chain((1, 12, 20), *steps), after="a")
    assert local.heads[0](normal(4, 12, 20)).shape == (8, 2, 12, 20)
