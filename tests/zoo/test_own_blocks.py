"""A user's own layers are blocks and heads like ours."""

import keras
import numpy as np
import pytest
from keras import layers, ops

import zoo
from export import publish
from export.session import served
from tests import helpers
from zoo import costs
from zoo.layers import GreedyBlock, clone
from zoo.layers.block import Block

IMAGES, LABELS = helpers.bars(12, side=8)


class Gated(Block):
    """It is not registered, and has neither `build` nor `compute_output_shape`."""

    def __init__(self, width, **kwargs):
        super().__init__(**kwargs)
        self.width = width
        self.values, self.gates = layers.Conv2D(width, 3, 2, "same"), layers.Dense(width)

    def call(self, maps):
        values = self.values(maps)
        return values * ops.sigmoid(self.gates(values))

    def get_config(self):
        return super().get_config() | {"width": self.width}


@pytest.fixture(scope="module")
def stack():
    keras.utils.set_random_seed(0)
    maps = keras.Input((4, 4, 5))
    residual = keras.Model(maps, maps + layers.BatchNormalization()(layers.Conv2D(5, 1)(maps)))
    blocks = [Gated(5), residual, layers.Flatten()]
    preprocessing = zoo.layers.Preprocessing((8, 8), [0.4], [0.3])
    return zoo.Stack(preprocessing, blocks, [None, None, layers.Dense(3)], list("abc"))


def test_they_go_from_training_to_an_export(stack, tmp_path):
    stack.compile(keras.optimizers.Adam(0.02), "sparse_categorical_crossentropy")
    stack.fit(IMAGES, LABELS, epochs=20, verbose=0)
    assert (stack.predict(IMAGES).argmax(1) == LABELS).all()
    with served(publish.publish_layer(stack, 3, tmp_path)) as call:
        answers = call("pixels", IMAGES)
    np.testing.assert_allclose(answers["probabilities"], stack.predict(IMAGES), atol=1e-5)
    np.testing.assert_allclose(answers["features"], stack.features(IMAGES), atol=1e-4)


def test_each_has_its_own_shape_features_and_cost(stack):
    assert [stack.map_shape(n)[1:] for n in (1, 3)] == [(4, 4, 5), (80,)]
    assert stack.features(IMAGES, layer=2).shape == (12, 2 * 2 * 5)
    blocks, heads = costs.by_layer(stack)
    assert blocks.tolist() == [0, 16 * (9 * 5 + 25), 16 * 25, 0] and heads[-1] == 80 * 3


@pytest.mark.filterwarnings("ignore:`build")
def test_a_class_is_named_on_loading_until_it_is_known(stack, tmp_path):
    stack.up_to(3).save(tmp_path / "stack.keras")
    with pytest.raises(zoo.InputError, match="class Gated"):
        zoo.load(tmp_path)
    with keras.saving.custom_object_scope({"Gated": Gated}):
        np.testing.assert_array_equal(zoo.load(tmp_path).predict(IMAGES), stack.predict(IMAGES))


def test_a_clone_keeps_its_policy_unless_it_is_given_another():
    block = GreedyBlock(2, dtype="mixed_bfloat16")
    block.build((None, 4, 4, 1))
    assert clone(block).compute_dtype == Block.frozen(block).compute_dtype == "bfloat16"
    assert clone(block, "float32").compute_dtype == "float32"


def test_another_policy_leaves_the_types_of_inputs_and_casts_alone():
    tokens = keras.Input((3,), dtype="int32")
    model = keras.Model(tokens, layers.Dense(2)(ops.cast(tokens, "float32")))
    copy = clone(model, "mixed_bfloat16")
    assert (copy.input.dtype, copy.layers[-1].compute_dtype) == ("int32", "bfloat16")
