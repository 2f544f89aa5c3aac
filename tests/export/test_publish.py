import keras
import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format
from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

import zoo
from export import publish, signatures
from export.__main__ import ExportSettings, export
from export.session import served
from tests import helpers

IMAGES, _ = helpers.bars(4, side=17, channels=3)


@pytest.fixture(scope="module")
def stack():
    return helpers.random_stack(crop_fraction=0.9).with_exits({1: 0.5})


@pytest.fixture(scope="module")
def folder(stack, tmp_path_factory):
    folder = tmp_path_factory.mktemp('my "models" é')
    publish.publish_stack(stack, folder)
    return folder


@pytest.mark.parametrize("layer", [1, 2, 3])
def test_a_layer_answers_as_the_live_stack_does(stack, folder, layer):
    with served(folder / f"layer_{layer}/1") as call:
        outputs, maps = call("pixels", IMAGES), call("feature_map", IMAGES)
    probabilities = stack.predict(IMAGES, layer=layer)
    assert set(outputs) == {"features", "probabilities", "label"}
    np.testing.assert_allclose(outputs["features"], stack.features(IMAGES, layer), atol=1e-5)
    np.testing.assert_allclose(outputs["probabilities"], probabilities, atol=1e-5)
    np.testing.assert_allclose(maps["feature_map"], stack.feature_map(IMAGES, layer), atol=1e-5)
    names = [stack.class_names[index] for index in probabilities.argmax(1)]
    assert [label.decode() for label in outputs["label"]] == names


def test_a_request_mixes_sizes_and_channels(stack, folder):
    pictures = [IMAGES[0], IMAGES[1, :5], IMAGES[2, :, :11, :1]]
    expected = stack.predict(pictures, ensemble=True)
    with served(folder / "ensemble/1") as call:
        outputs = call("serving_default", [helpers.encode(picture) for picture in pictures])
        grey = call("pixels", pictures[2][None])
        with pytest.raises(tf.errors.InvalidArgumentError):
            call("serving_default", [b"not a picture"])
    np.testing.assert_allclose(outputs["probabilities"], expected, atol=1e-5)
    np.testing.assert_allclose(grey["probabilities"], expected[2:], atol=1e-5)


@pytest.mark.parametrize(
    ("name", "layer", "heads"),
    [("layer_1", 1, [1]), ("layer_2", 2, [2]), ("ensemble", 3, None), ("early_exit", 3, [1, 3])],
)
def test_every_kind_is_fit_to_serve_and_holds_only_its_own_weights(
    stack, folder, name, layer, heads
):
    count = helpers.check_servable(folder / name / "1")
    assert count == stack.up_to(layer, heads).frozen().count_params()


def test_a_layer_loads_with_tensorflow_alone(stack, folder):
    program = (
        "import sys, tensorflow as tf; sys.modules['zoo'] = None; "
        "model = tf.saved_model.load(sys.argv[1]); "
        "found = model.signatures['pixels'](images=tf.ones((1, 7, 9, 1), 'uint8')); "
        "print(*found['features'][0].numpy())"
    )
    _, output, _ = helpers.finish(helpers.start("-c", program, folder / "layer_1/1"))
    expected = stack.features(np.ones((1, 7, 9, 1), np.uint8), 1)[0]
    np.testing.assert_allclose(np.array(output.split(), float), expected, atol=1e-5)


def test_a_layer_stays_frozen_inside_a_users_model(stack, folder):
    pictures = keras.Input(IMAGES.shape[1:], dtype="uint8")
    features = keras.layers.TFSMLayer(str(folder / "layer_2/1"), "features", trainable=False)(
        pictures
    )["features"]
    model = keras.Model(pictures, keras.layers.Dense(1)(features))
    model.compile("sgd", "mse")
    losses = model.fit(IMAGES, np.ones(4), epochs=3, verbose=0).history["loss"]
    assert losses[-1] < losses[0] and len(model.trainable_weights) == 2
    found = keras.Model(pictures, features).predict(IMAGES, verbose=0)
    np.testing.assert_allclose(found, stack.features(IMAGES, 2), atol=1e-5)


def test_the_serving_config_names_every_model_under_the_root_asked_for(stack, folder, tmp_path):
    def paths():
        config = text_format.Parse((folder / "models.config").read_text(), ModelServerConfig())
        return {each.name: each.base_path for each in config.model_config_list.config}

    names = ["layer_1", "layer_2", "layer_3", "ensemble", "early_exit"]
    assert paths() == {name: str(folder / name) for name in names}
    stack.save(tmp_path / "stack.keras")
    export(ExportSettings(model=tmp_path, output=folder, serving_root="/models/"))
    assert paths() == {name: f"/models/{name}" for name in names}
    assert not list(folder.glob("*/2"))


def test_only_a_changed_model_gets_a_new_version(stack, tmp_path):
    stack.up_to(1, heads=[]).save(tmp_path / "stack.keras")
    first = publish.publish_layer(stack.up_to(1, heads=[]), 1, tmp_path)
    reloaded = zoo.load(tmp_path)
    assert publish.publish_layer(reloaded, 1, tmp_path) == first
    second = publish.publish_layer(helpers.scramble(reloaded, seed=1), 1, tmp_path)
    assert (first.name, second.name) == ("1", "2")
    with served(second) as call:
        assert set(call("pixels", IMAGES)) == {"features"}


def test_a_model_of_the_users_is_served_on_unless_it_is_to_be_overwritten(stack, tmp_path):
    (tmp_path / "layer_1/7").mkdir(parents=True)
    (tmp_path / "layer_1/7/saved_model.pb").write_text("mine")
    stack.up_to(1, heads=[]).save(tmp_path / "stack.keras")
    with pytest.raises(zoo.InputError, match=r"layer_1 holds files.*--overwrite"):
        export(ExportSettings(model=tmp_path, output=tmp_path))
    for overwrite in (True, False):
        export(ExportSettings(model=tmp_path, output=tmp_path, overwrite=overwrite))
    assert sorted(path.name for path in tmp_path.glob("layer_1/*")) == ["7", "8"]
    assert (tmp_path / "layer_1/7/saved_model.pb").read_text() == "mine"


def test_an_export_that_fails_its_check_is_never_published(stack, tmp_path, monkeypatch):
    other = signatures.layer_endpoints(helpers.scramble(helpers.random_stack(), seed=1).up_to(1))
    write = signatures.write_saved_model
    monkeypatch.setattr(signatures, "write_saved_model", lambda _, folder: write(other, folder))
    with pytest.raises(RuntimeError, match="does not give the features"):
        publish.publish_layer(stack, 1, tmp_path)
    assert not list((tmp_path / "layer_1").iterdir())
