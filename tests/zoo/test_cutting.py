import doctest

import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import layers, ops

import zoo
from tests import helpers
from zoo.graphs import cutting, measuring

pytestmark = pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask")

RNG = np.random.default_rng(0)
PICTURES = RNG.normal(size=(3, 16, 16, 3)).astype("float32")
TOKENS = np.array([[3, 1, 4, 1, 0, 0], [5, 9, 2, 6, 5, 3], [5, 0, 0, 0, 0, 0]], "int32")


def residual(maps, name):
    inner = layers.Conv2D(maps.shape[-1], 3, padding="same")(maps)
    inner = layers.ReLU()(layers.BatchNormalization()(inner))
    return layers.ReLU(name=name)(maps + layers.Conv2D(maps.shape[-1], 1)(inner))


def resnet(units=4):
    maps = layers.Conv2D(4, 3, padding="same")(inputs := keras.Input((None, None, 3)))
    for unit in range(units):
        maps = residual(maps, f"unit_{unit}")
    return keras.Model(inputs, layers.Dense(5)(layers.GlobalAveragePooling2D()(maps)))


def u_net():
    maps, skips = (inputs := keras.Input((16, 16, 3))), []
    for width in (4, 8):
        skips.append(layers.Conv2D(width, 3, padding="same", activation="relu")(maps))
        maps = layers.MaxPooling2D()(skips[-1])
    for skip in skips[::-1]:
        maps = layers.Concatenate()([layers.Conv2DTranspose(4, 2, 2)(maps), skip])
    return keras.Model(inputs, layers.Conv2D(2, 1)(maps))


def transformer():
    states = layers.Embedding(10, 8, mask_zero=True)(inputs := keras.Input((None,), dtype="int32"))
    for _ in range(2):
        normal = layers.LayerNormalization()(states)
        states = layers.Add()([states, layers.MultiHeadAttention(2, 4)(normal, normal)])
        states = layers.Multiply()([states, layers.Dense(8, "gelu")(states)])
    return keras.Model(inputs, layers.Dense(3)(layers.GlobalAveragePooling1D()(states)))


def recurrent():
    """The inner model knows nothing of the mask, which reaches it only when it is called."""
    inner = [keras.Input((None, 4)), layers.GRU(4, return_sequences=True), layers.LSTM(4)]
    first = [keras.Input((6,), dtype="int32"), layers.Embedding(10, 4, mask_zero=True)]
    return keras.Sequential([*first, layers.Dense(4), keras.Sequential(inner), layers.Dense(2)])


def several():
    """Named inputs and outputs, a layer that is called twice, and an output that is ready early."""
    inputs = {name: keras.Input((16, 16, 3), name=name) for name in ("left", "right")}
    shared = layers.Conv2D(3, 3)
    left, right = (layers.Flatten()(shared(each)) for each in inputs.values())
    early = layers.Dense(2)(left)
    late = layers.Dense(2)(layers.Dense(6)(ops.abs(left - right)))
    return keras.Model(inputs, {"early": early, "late": late})


def on_a_base():
    """As in transfer learning, the base is told that it is not training."""
    features = resnet(2)(inputs := keras.Input((16, 16, 3)), training=False)
    return keras.Model(inputs, layers.Dense(2)(layers.Dense(3)(features)))


def twins():
    """Two inner models whose layers have the same names."""
    towers = [
        keras.Sequential([keras.Input((3,)), layers.Dense(3, name="same")], name=f"tower_{n}")
        for n in range(2)
    ]
    pooled = [keras.Input((16, 16, 3)), layers.GlobalMaxPooling2D()]
    return keras.Sequential([*pooled, *towers, layers.Dense(1)])


MODELS = {
    resnet: PICTURES,
    u_net: PICTURES,
    transformer: TOKENS,
    recurrent: TOKENS,
    several: {"left": PICTURES, "right": PICTURES[::-1]},
    on_a_base: PICTURES,
    twins: PICTURES,
}


def chained(parts, inputs, training=False):
    """Through NumPy, so that nothing travels between the parts but their outputs."""
    for part in parts:
        inputs = keras.tree.map_structure(ops.convert_to_numpy, part(inputs, training=training))
    return inputs


def assert_same(ours, theirs):
    keras.tree.assert_same_structure(ours, theirs)
    for one, other in zip(*map(keras.tree.flatten, (ours, theirs)), strict=True):
        np.testing.assert_array_equal(one, other)


@pytest.mark.parametrize("build", MODELS, ids=lambda build: build.__name__)
def test_the_parts_are_the_model_wherever_it_is_cut(build):
    model, inputs = build(), MODELS[build]
    config, names = model.get_config(), [layer.name for layer in model.layers[1:-1]]
    names = [name for name in names if name not in ("left", "right")]
    for parts in (zoo.cut(model, 3), *(zoo.cut(model, after=name) for name in names[::2])):
        assert {id(w) for part in parts for w in part.weights} == set(map(id, model.weights))
        for training in (True, False):
            assert_same(chained(parts, inputs, training), model(inputs, training=training))
    assert model.get_config() == config


@pytest.mark.parametrize("build", [recurrent, several])
def test_a_part_survives_a_keras_file(build, tmp_path):
    model, loaded = build(), []
    for number, part in enumerate(zoo.cut(model, 3)):
        part.save(tmp_path / f"{number}.keras")
        loaded.append(keras.saving.load_model(tmp_path / f"{number}.keras"))
    assert_same(chained(loaded, MODELS[build]), model(MODELS[build]))


def test_training_a_part_trains_the_model():
    model = resnet(2)
    first, last = zoo.cut(model, 2)
    before = model(PICTURES)
    last.compile("sgd", "mse")
    last.train_on_batch(first(PICTURES), np.zeros((3, 5)))
    assert np.mean(np.square(model(PICTURES))) < np.mean(np.square(before))


def test_cuts_fall_between_residual_units_and_share_them_evenly():
    parts = zoo.cut(resnet(8), 4)
    assert [part.layers[-1].name for part in parts[:-1]] == ["unit_1", "unit_3", "unit_5"]


def test_large_maps_get_more_cuts_than_small_ones():
    convs = [layers.Conv2D(8, 3, 1 + (n == 2), "same", activation="relu") for n in range(10)]
    first, second = zoo.cut(keras.Sequential([keras.Input((32, 32, 8)), *convs]), 2)
    assert len(first.weights) < len(second.weights) / 2


def test_an_inner_model_is_cut_into_and_can_be_named():
    model = on_a_base()
    assert len(zoo.cut(model, after="unit_0")[0].weights) == 10
    assert len(zoo.cut(model, after=model.layers[1].name)[1].weights) == 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either"),
        ({"parts": 0}, "at least 1"),
        ({"parts": 50}, "each have weights"),
        ({"after": "unit"}, "nearest are unit_"),
        ({"after": ["unit_0", "unit_0"]}, "empty part"),
    ],
)
def test_a_cut_that_cannot_be_made_is_refused(options, message):
    with pytest.raises(zoo.InputError, match=message):
        zoo.cut(resnet(2), **options)


def test_a_subclassed_model_is_refused_with_a_cure_that_works():
    class Mine(keras.Model):
        def __init__(self):
            super().__init__()
            self.first, self.second = layers.Dense(3), layers.Dense(2)

        def call(self, inputs):
            return self.second(ops.tanh(self.first(inputs)))

    with pytest.raises(zoo.InputError, match=r"model\.call\(inputs\)"):
        zoo.cut(model := Mine(), 2)
    inputs = keras.Input((16, 16, 3))
    parts = zoo.cut(keras.Model(inputs, model.call(inputs)), 2)
    assert_same(chained(parts, PICTURES), model(PICTURES))


@settings(max_examples=5)
@given(st.integers(1, 6), st.integers(1, 6), st.integers(1, 3), st.integers(1, 2))
def test_arithmetic_is_that_of_the_textbook(inputs, outputs, side, stride):
    maps, steps = keras.KerasTensor((1, 8, 8, inputs)), keras.KerasTensor((1, 7, inputs))
    cells, taps = (8 // stride) ** 2, side**2 * inputs
    cases = [
        (layers.Dense(outputs), [maps], 64 * inputs * outputs),
        (layers.Conv2D(outputs, side, stride, "same"), [maps], cells * taps * outputs),
        (
            layers.SeparableConv2D(outputs, side, stride, "same"),
            [maps],
            cells * (taps + inputs * outputs),
        ),
        (layers.Conv2DTranspose(outputs, side, stride), [maps], 64 * taps * outputs),
        (layers.GRU(outputs), [steps], 7 * 3 * outputs * (inputs + outputs)),
        (
            layers.MultiHeadAttention(2, outputs),
            [steps] * 2,
            2 * outputs * (4 * 7 * inputs + 2 * 49),
        ),
    ]
    for layer, arguments, expected in cases:
        layer(*arguments)
        assert measuring.cost_of(layer, *arguments).multiply_adds == expected, layer


def test_the_example_runs():
    assert doctest.testmod(cutting) == (0, 3)


def test_it_cuts_on_jax_without_tensorflow():
    script = """
import sys
sys.modules["tensorflow"] = None
import keras, numpy as np, zoo
steps = [keras.layers.Embedding(9, 4, mask_zero=True), keras.layers.GRU(3), keras.layers.Dense(2)]
model, tokens = keras.Sequential([keras.Input((3,), dtype="int32"), *steps]), np.array([[1, 2, 0]])
first, second, third = zoo.cut(model, 3)
np.testing.assert_array_equal(third(second([np.array(x) for x in first(tokens)])), model(tokens))
"""
    status, _, errors = helpers.finish(helpers.start("-c", script, KERAS_BACKEND="jax"))
    assert status == 0, errors
