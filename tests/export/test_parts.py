"""`export.save_layers`, through the session loader that TF Serving uses."""

import collections

import keras
import numpy as np
import pytest

import export
import zoo
from export.session import served
from tests import own_models
from tests.own_models import CASES


@pytest.mark.parametrize("name", ["maps", "open_segmentation", "text", "two_by_two"])
def test_each_export_answers_as_its_head_and_the_parts_chain_to_the_model(name, tmp_path):
    model, _, x, _ = CASES[name]()
    local = zoo.Layerwise(model, after="a")
    first, second = export.save_layers(local, tmp_path)
    assert [first, second] == [tmp_path / "layer_1/1", tmp_path / "layer_2/1"]
    names = ["price", "kind"] if name == "two_by_two" else ["predictions"]

    def check(found, expected, names=names):
        assert sorted(found) == sorted(names)
        for key, values in zip(names, keras.tree.flatten(expected), strict=True):
            np.testing.assert_allclose(found[key], values, atol=1e-5)

    with served(first) as call:
        check(call("serving_default", x), local.heads[0](local.parts[0](x)))
        passed = call("features", x)
    with served(second) as call:
        check(call("serving_default", x), model(x))
        check(call("part", passed), model(x), ["features", "features_2"][: len(names)])


def test_only_what_has_changed_gets_a_new_version(tmp_path):
    model = own_models.perceptron()
    local = zoo.Layerwise(model, after="a")
    export.save_layers(local, tmp_path)
    model.layers[-1].bias.assign([1, 2, 3])
    assert [each.name for each in export.save_layers(local, str(tmp_path))] == ["1", "2"]
    assert "layer_2" in (tmp_path / "models.config").read_text()


def test_a_changed_constant_gets_a_new_version(tmp_path):
    model = own_models.perceptron(keras.layers.Dense(1), scaling := keras.layers.Rescaling(2.0))
    local = zoo.Layerwise(model, parts=1)
    export.save_layers(local, tmp_path)
    scaling.scale = 3.0
    assert export.save_layers(local, tmp_path)[0].name == "2"


def test_a_model_with_a_greatest_length_and_outputs_in_its_own_order(tmp_path):
    states = keras.Input((None, 2))
    places = keras.ops.cumsum(keras.ops.ones_like(states[..., 0], "int32"), axis=1)
    placed = states + keras.layers.Embedding(10, 2)(places)
    outputs = collections.OrderedDict(z=keras.layers.Dense(1)(placed), a=placed)
    model, x = keras.Model(states, outputs), own_models.normal(3, 2)
    with served(export.save_layers(zoo.Layerwise(model, parts=1), tmp_path)[0]) as call:
        found = call("serving_default", x)
    for name, expected in model(x).items():
        np.testing.assert_allclose(found[name], expected, atol=1e-5)


def test_mixed_precision_is_served_as_float32(tmp_path):
    model = own_models.perceptron(dtype="mixed_bfloat16")
    with served(export.save_layers(zoo.Layerwise(model, after="a"), tmp_path)[0]) as call:
        assert call("features", own_models.normal(5))["features"].dtype == "float32"


def test_nothing_is_written_beside_somebody_elses_model_or_for_a_plain_one(tmp_path):
    (tmp_path / "layer_2/1").mkdir(parents=True)
    model = own_models.perceptron()
    for given, message in ((zoo.Layerwise(model, 2), "did not export"), (model, "takes a zoo")):
        with pytest.raises(zoo.InputError, match=message):
            export.save_layers(given, tmp_path)
    assert [each.name for each in tmp_path.iterdir()] == ["layer_2"]
