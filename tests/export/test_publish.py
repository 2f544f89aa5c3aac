import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

import zoo
from export import publish
from export.session import served
from tests import helpers

IMAGES, _ = helpers.bars(4, side=17, channels=3)


@pytest.fixture(scope="module")
def stack():
    return helpers.random_stack(crop_fraction=0.9)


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


def test_a_layer_holds_its_own_weights_once_and_only_ops_that_serving_runs(stack, folder):
    version = folder / "layer_2/1"
    stored = tf.train.list_variables(str(version / "variables/variables"))
    count = sum(np.prod(shape) for name, shape in stored if "OBJECT_GRAPH" not in name)
    assert count == stack.up_to(2, heads=[2]).frozen().count_params()
    model = saved_model_pb2.SavedModel.FromString((version / "saved_model.pb").read_bytes())
    graph = model.meta_graphs[0]
    assert not [op.name for op in graph.meta_info_def.stripped_op_list.op if "PyFunc" in op.name]
    assert not any(f.attr["_XlaMustCompile"].b for f in graph.graph_def.library.function)
    assert all(path.stat().st_mode & 0o044 for path in [version, *version.rglob("*")])


def test_a_layer_loads_with_tensorflow_alone(stack, folder):
    model = tf.saved_model.load(str(folder / "layer_1/1"))
    features = model.signatures["pixels"](images=tf.constant(IMAGES))["features"]
    np.testing.assert_allclose(features, stack.features(IMAGES, 1), atol=1e-5)


def test_the_serving_config_escapes_its_paths(folder):
    lines = (folder / "models.config").read_text().splitlines()
    assert [line.split('"')[1] for line in lines[1:-1]] == [
        "layer_1",
        "layer_2",
        "layer_3",
        "ensemble",
    ]
    assert r"my \"models\" \303\251" in lines[1]


def test_only_a_changed_model_gets_a_new_version(stack, tmp_path):
    stack.up_to(1, heads=[]).save(tmp_path / "stack.keras")
    first = publish.publish_layer(stack.up_to(1, heads=[]), 1, tmp_path)
    reloaded = zoo.load(tmp_path)
    assert publish.publish_layer(reloaded, 1, tmp_path) == first
    second = publish.publish_layer(helpers.scramble(reloaded, seed=1), 1, tmp_path)
    assert (first.name, second.name) == ("1", "2")
    with served(second) as call:
        assert set(call("pixels", IMAGES)) == {"features"}


def test_an_export_that_fails_its_check_is_never_published(stack, tmp_path, monkeypatch):
    other = helpers.scramble(helpers.random_stack(), seed=1).up_to(1)
    write = publish.write_saved_model
    monkeypatch.setattr(publish, "write_saved_model", lambda _, folder: write(other, folder))
    with pytest.raises(RuntimeError, match="does not give the features"):
        publish.publish_layer(stack, 1, tmp_path)
    assert not list((tmp_path / "layer_1").iterdir())
