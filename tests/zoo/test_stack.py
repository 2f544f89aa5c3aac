import keras
import numpy as np
import pytest

import zoo
from tests import helpers

IMAGES, _ = helpers.bars(5, side=10, channels=3)


@pytest.fixture(scope="module")
def stack():
    return helpers.random_stack()


def test_a_stack_survives_a_keras_file(stack, tmp_path):
    stack.up_to(3, heads=[1, 3]).save(tmp_path / "stack.keras")
    loaded = zoo.load(tmp_path)
    assert loaded.class_names == ["ant", "bée", "<cat>"]
    assert loaded.headed_layers == [1, 3]
    for layer in (1, 3):
        expected = stack.predict(IMAGES, layer=layer)
        np.testing.assert_array_equal(loaded.predict(IMAGES, layer=layer), expected)


def test_features_are_the_quadrants_of_the_feature_map():
    stack = helpers.random_stack(size=(8, 12))
    maps = stack.feature_map(IMAGES, layer=2)
    assert maps.shape[1:] == stack.map_shape(2)[1:] == (4, 6, 6)
    quadrants = maps.reshape(5, 2, 2, 2, 3, 6).mean((2, 4)).reshape(5, -1)
    np.testing.assert_allclose(stack.features(IMAGES, layer=2), quadrants, atol=1e-6)


def test_the_ensemble_weighs_the_heads(stack):
    each = [stack.predict(IMAGES, layer=layer) for layer in (1, 2, 3)]
    expected = np.average(each, axis=0, weights=[1, 2, 4])
    np.testing.assert_allclose(stack.predict(IMAGES, ensemble=True), expected, atol=1e-6)


def test_batch_size_and_lists_of_mixed_pictures_change_nothing(stack):
    wide, grey = np.pad(IMAGES[0], [(0, 0), (3, 3), (0, 0)]), IMAGES[1, ..., :1]
    expected = stack.features(np.stack([IMAGES[0], grey.repeat(3, -1)]))
    np.testing.assert_allclose(stack.features([wide, grey], batch_size=1), expected, atol=1e-5)
    assert stack.features(IMAGES[:0]).shape == (0, expected.shape[1])


def test_a_stack_is_a_layer_in_a_users_model(stack):
    model = keras.Sequential([keras.Input((10, 10, 3)), stack.up_to(2, heads=[])])
    expected = stack.features(IMAGES, layer=2)
    np.testing.assert_allclose(model.predict(IMAGES, verbose=0), expected, atol=1e-5)


def test_misuse_is_named(stack, tmp_path):
    with pytest.raises(zoo.InputError, match="shape"):
        stack.features(IMAGES[0])
    with pytest.raises(zoo.InputError, match="from 1 to 3"):
        stack.features(IMAGES, layer=0)
    with pytest.raises(zoo.InputError, match="no head"):
        stack.up_to(2, heads=[1]).predict(IMAGES)
    with pytest.raises(zoo.InputError, match="does not exist"):
        zoo.load(tmp_path)
    (tmp_path / "stack.keras").write_bytes(b"cut short")
    with pytest.raises(zoo.InputError, match="damaged"):
        zoo.load(tmp_path)


def test_the_zoo_trains_on_jax_without_tensorflow(stack, tmp_path):
    stack.save(tmp_path / "stack.keras")
    script = f"""
import sys
sys.modules["tensorflow"] = None
import keras, numpy as np, zoo
images = np.load({str(tmp_path / "images.npy")!r})
stack = zoo.load({str(tmp_path)!r})
np.save({str(tmp_path / "features.npy")!r}, stack.features(images))
model = stack.up_to(1)
model.compile(zoo.optimizers.OrthogonalSGD(0.02), "sparse_categorical_crossentropy")
losses = model.fit(images, np.arange(5) % 3, epochs=15, verbose=0).history["loss"]
assert losses[-1] < losses[0] / 2, losses
"""
    np.save(tmp_path / "images.npy", IMAGES)
    status, _, errors = helpers.finish(helpers.start("-c", script, KERAS_BACKEND="jax"))
    assert status == 0, errors
    np.testing.assert_allclose(
        np.load(tmp_path / "features.npy"), stack.features(IMAGES), atol=1e-5
    )
