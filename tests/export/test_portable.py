"""LiteRT and ONNX files, run in their own runtimes against the models that they came from."""

import csv
import json
import sys

import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf
from ai_edge_litert.compiled_model import CompiledModel

import export
import zoo
from export import engines
from export.__main__ import ExportSettings
from export.__main__ import export as export_command
from export.cli.settings import FlagError
from export.evaluate import EvaluateSettings, evaluate
from export.features import FeatureSettings, write_features
from export.portable import fidelity, formats, stacks
from export.portable.graph import Graph
from export.predict import PredictSettings, predict
from tests import checkpoints, helpers
from tests.own_models import CASES
from zoo import InputError
from zoo.pictures.reading import read_picture
from zoo.tasks import Labels, Numbers

either_format = pytest.mark.parametrize("format", formats.SUFFIXES)
SAMPLE = np.load(helpers.ROOT / "export/data/sample/fashion_mnist.npz")


def opened(path):
    kind, file = formats.named(formats.name_of(path)), path.read_bytes()
    return kind.runner(file), json.loads(kind.description(file))


def pictures(stack, count):
    return np.random.default_rng(1).integers(0, 256, (count, *stack.preprocessing.view.shape), "u1")


def residual(_):
    blocks = [zoo.layers.GreedyBlock(4, "stride"), zoo.layers.ResidualUnit(6, downsample=True)]
    stack = zoo.Stack(zoo.layers.Preprocessing((9, 7), [0.5], [0.3]), blocks, [None, None])
    return helpers.scramble(stack)


STACKS = {
    "greedy": lambda _: helpers.random_stack(size=(11, 9)),
    "residual": residual,
    "belief": lambda _: zoo.load("natural_cdbn").up_to(1),
    "digits": lambda _: zoo.load("mnist_cdbn"),
    "resnet": lambda folder: zoo.load(checkpoints.write(folder, "bottleneck")),
    "dinov2": lambda folder: zoo.load(checkpoints.write(folder, "dinov2")),
}


@either_format
@pytest.mark.parametrize("kind", STACKS)
def test_a_file_answers_as_its_stack_at_any_batch(kind, format, tmp_path):
    stack = STACKS[kind](tmp_path / "model")
    (path,) = export.save_layers(stack, tmp_path, format=format, layer=stack.depth, verbose=False)
    assert path == tmp_path / f"layer_{stack.depth}{formats.SUFFIXES[format]}"
    run, about = opened(path)
    views, same = pictures(stack, 5), stack.for_views()
    expected = {"features": same.features(views)}
    if stack.depth in stack.headed_layers:
        expected["probabilities"] = same.predict(views)
        expected["label"] = expected["probabilities"].argmax(1)
    for count in (1, 5):
        found = run({"images": views[:count]})
        assert found.keys() == expected.keys()
        for name, values in expected.items():
            np.testing.assert_allclose(found[name], values[:count], atol=1e-4 * abs(values).max())
    assert about["classes"] == list(stack.class_names) and about["precision"] == "float32"
    assert f"height of {views.shape[1]} and a width of {views.shape[2]}" in str(about["picture"])


@pytest.mark.parametrize(
    ("task", "format"), [(Labels(), "litert"), (Numbers((1, 2, 3), (4, 5, 6)), "onnx")]
)
def test_labels_and_quantities_come_through_a_file(task, format, tmp_path, capsys):
    stack = helpers.random_stack().up_to(1).replaced(task=task)
    stack.save(tmp_path / "stack.keras")
    (path,) = export.save_layers(stack, tmp_path, format=format, verbose=False)
    folder = helpers.write_folder(tmp_path / "photos", 3)
    for model in (tmp_path / "stack.keras", path):
        predict(PredictSettings(model=model, images=folder, output=f"{model}.csv"))
    live, filed = (list(csv.reader(each.open())) for each in sorted(tmp_path.glob("*.csv")))
    assert live[0] == filed[0] and len(live) == 4
    np.testing.assert_allclose(
        *(np.array(e)[1:, -4:].astype(float) for e in (live, filed)), atol=1e-4
    )


@either_format
def test_the_parts_of_a_users_model_keep_its_inputs(format, tmp_path):
    model, _, x, _ = CASES["two_by_two"]()
    local = zoo.Layerwise(model, after="a")
    first, last = export.save_layers(local, tmp_path, format=format, images=x, verbose=False)
    given = {name: each.astype("float32") for name, each in x.items()}
    assert {"features", "price", "kind"} <= opened(first)[0](given).keys()
    for name, values in zip(("price", "kind"), model(x), strict=True):
        np.testing.assert_allclose(opened(last)[0](given)[name], values, atol=1e-5)
    with pytest.raises(InputError, match="arrays of the shapes"):
        export.save_layers(local, tmp_path, format=format, images="photos")


@pytest.mark.parametrize(("policy", "format"), [("bfloat16", "litert"), ("float16", "onnx")])
def test_a_model_in_mixed_precision_is_written_in_float32(policy, format, tmp_path):
    model, _, x, _ = CASES["maps"]()
    local = zoo.Layerwise(zoo.layers.clone(model, f"mixed_{policy}"), parts=2)
    (path,) = export.save_layers(local, tmp_path, format=format, layer=2)
    found = opened(path)[0]({local.parts[0].inputs[0].name: x.astype("float32")})
    np.testing.assert_allclose(found["predictions"], model(x), atol=1e-5)


@either_format
def test_int8_is_a_quarter_of_the_size_and_as_accurate(format, tmp_path, capsys):
    stack = zoo.load("fashion_mnist_greedy")
    flags = {"format": format, "precision": "int8", "layer": stack.depth, "images": "sample"}
    export_command(ExportSettings(model="fashion_mnist_greedy", output=tmp_path, **flags))
    (path,) = tmp_path.glob("layer_*")
    run, about = opened(path)
    weights = stack.up_to(stack.depth, heads=[stack.depth]).count_params()
    assert about["precision"] == "int8" and path.stat().st_size < 1.3 * weights
    images = SAMPLE["x_test"].reshape(-1, 28, 28, 1)
    answers = run({"images": images})["probabilities"].argmax(1)
    assert np.mean(answers == stack.predict(images).argmax(1)) > 0.99
    said = capsys.readouterr()
    assert "agreement" in said.out and "pictures/s" in said.out and not said.err
    if format == "onnx":
        # Two products of 255 and such a weight still fit in 16 bits, as they must without VNNI.
        constants = map(onnx.numpy_helper.to_array, onnx.load(path).graph.initializer)
        assert max(abs(each).max() for each in constants if each.dtype == "int8") == 64


def with_a_wide_range():
    """The second block has one channel that dwarfs the others, and the third ignores it."""
    blocks = [zoo.layers.GreedyBlock(32, batch_norm=False) for _ in range(5)]
    stack = zoo.Stack(zoo.layers.Preprocessing((9, 9), [0.3], [0.3]), blocks, [None] * 5)
    rng = np.random.default_rng(0)
    for block in blocks:
        block.kernel.assign(
            rng.normal(0, (2 / 9 / block.input_channels) ** 0.5, block.kernel.shape)
        )
    blocks[1].bias.assign(1e4 * np.eye(32)[0])
    blocks[2].kernel.assign(blocks[2].kernel * (1 - np.eye(32)[0])[:, None])
    return stack


@either_format
def test_the_products_that_int8_would_spoil_stay_in_float(format, tmp_path, capsys):
    stack, (images, _) = with_a_wide_range(), helpers.bars(90)
    choices = {"format": format, "precision": "int8", "images": images[:60], "layer": 5}
    (path,) = export.save_layers(stack, tmp_path, **choices)
    assert "3 of 5" in capsys.readouterr().out
    exact, found = stack.features(images[60:]), opened(path)[0]({"images": images[60:]})["features"]
    assert 0 < np.linalg.norm(found - exact) < 0.1 * np.linalg.norm(exact - exact.mean(0))


def test_onnx_runtime_leaves_a_float_convolution_between_two_in_int8_alone():
    """One filter dwarfs the others, which a range for the whole kernel would round to nothing."""
    stack, (images, _) = with_a_wide_range().up_to(3), helpers.bars(20)
    stack.blocks[1].bias.assign(np.zeros(32))
    stack.blocks[1].kernel.assign(stack.blocks[1].kernel - 1e3 * np.eye(32)[0])
    kind, job = formats.named("onnx"), stacks.layer_job(stack, 3, images)
    operations = kind.operations(file := kind.convert(Graph(job.network)))
    first, _, third = (each.output for each in operations if each.kind == "convolution")
    file = kind.quantizer(file, [job.inputs])(formats.in_int8(operations, {first, third}))
    found = kind.runner(file)(job.inputs)["features"]
    assert fidelity.relative_error(stack.features(images), found) < 0.05


def test_a_model_that_int8_does_not_suit_is_written_in_float32_with_a_warning(tmp_path):
    stack = with_a_wide_range()
    stack.blocks[0].bias.assign(1e4 * np.eye(32)[0])
    choices = {"format": "onnx", "precision": "int8", "images": helpers.bars(20)[0], "layer": 1}
    with pytest.warns(UserWarning, match="layer_1.onnx is in float32"):
        (path,) = export.save_layers(stack, tmp_path, **choices)
    assert opened(path)[1]["precision"] == "float32"


class Unconvertible(keras.layers.Layer):
    def call(self, maps):
        return tf.math.bessel_i0e(maps) + tf.math.digamma(maps + 9)


@either_format
def test_an_unsupported_operator_fails_and_nothing_is_written(format, tmp_path):
    stack = helpers.random_stack().up_to(1).extended(Unconvertible(), None)
    with pytest.raises(InputError, match=rf"layer_2 cannot be written as {format}.*Digamma"):
        export.save_layers(stack, tmp_path, format=format)
    assert not list(tmp_path.iterdir())


def test_a_converter_that_changes_the_answers_is_caught(tmp_path, monkeypatch):
    kind, stack = formats.named("onnx"), helpers.random_stack().up_to(1)
    other = helpers.scramble(helpers.random_stack().up_to(1), seed=1)
    (wrong,) = export.save_layers(other, tmp_path / "other", format="onnx")
    monkeypatch.setattr(kind, "convert", lambda graph: wrong.read_bytes())
    with pytest.raises(InputError, match="features would differ"):
        export.save_layers(stack, tmp_path, format="onnx")


def test_int8_takes_the_runs_own_data_or_says_what_to_give(tmp_path, no_exports, capsys):
    data = helpers.write_npz(tmp_path / "data.npz")
    helpers.train_tiny(data, tmp_path / "run", widths="32,32", max_layers=1)
    flags = {"output": tmp_path / "out", "format": "litert", "precision": "int8"}
    export_command(ExportSettings(model=tmp_path / "run", **flags))
    # Half of the 37 pictures that it trained on judge the file, and no others.
    assert "on 18 examples" in capsys.readouterr().out
    data.unlink()
    for model, cause in ((tmp_path / "run", "can no longer be read"), ("mnist_cdbn", "no run")):
        with pytest.raises(InputError, match=f"{cause}.*--images"):
            export_command(ExportSettings(model=model, **flags))
    few = helpers.write_folder(tmp_path / "few", 6)
    with pytest.raises(InputError, match="at least 16 examples, and 6"):
        export_command(ExportSettings(model="mnist_cdbn", images=few, **flags))


def test_litert_compiles_a_file_for_its_newer_interface(tmp_path):
    (path,) = export.save_layers(helpers.random_stack(), tmp_path, format="litert", layer=3)
    model = CompiledModel.from_file(str(path))
    model.run_by_index(0, model.create_input_buffers(0), outputs := model.create_output_buffers(0))
    assert outputs[-1].read(3, np.float32).sum() == pytest.approx(1)


def test_a_file_of_the_users_is_kept(tmp_path):
    (tmp_path / "layer_2.onnx").write_text("mine")
    with pytest.raises(InputError, match=r"layer_2\.onnx exists"):
        export.save_layers(helpers.random_stack(), tmp_path, format="onnx")
    assert [each.read_text() for each in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"precision": "int8"}, "--precision is not for SavedModels"),
        ({"layer": 1}, "--layer is not for SavedModels"),
        ({"format": "onnx", "serving_root": "/models"}, "Drop --serving_root"),
        ({"format": "onnx", "output": "model.onnx"}, "Name a folder"),
    ],
)
def test_a_flag_that_would_have_no_effect_is_refused(flags, cause):
    with pytest.raises(FlagError, match=cause):
        ExportSettings(**{"model": "m", "output": "out"} | flags)


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "export.portable.onnx_file", raising=False)
    monkeypatch.setitem(sys.modules, "tf2onnx", None)
    with pytest.raises(InputError, match=r'needs tf2onnx.*pip install "\.\[onnx\]"'):
        export.save_layers(helpers.random_stack(), tmp_path, format="onnx")


class TestCommands:
    @pytest.fixture(scope="class")
    def desk(self, tmp_path_factory):
        desk = tmp_path_factory.mktemp("desk")
        for number, (image, label) in enumerate(
            zip(SAMPLE["x_test"][:60], SAMPLE["y_test"], strict=False)
        ):
            (path := desk / f"photos/{label}/{number}.png").parent.mkdir(
                parents=True, exist_ok=True
            )
            path.write_bytes(helpers.encode(image.reshape(28, 28, 1).repeat(2, 0).repeat(3, 1)))
        stack = zoo.load("fashion_mnist_greedy")
        export.save_layers(stack, desk, format="litert", layer=2, verbose=False)
        return desk

    def features(self, desk, **flags):
        flags = {"model": "fashion_mnist_greedy", "layer": 2, "images": desk / "photos"} | flags
        write_features(FeatureSettings(output=desk / "features.npz", **flags))
        with np.load(desk / "features.npz") as written:
            files = [read_picture(each) for each in written["paths"]]
            exact = zoo.load("fashion_mnist_greedy").features(files, layer=2)
            return np.linalg.norm(written["features"] - exact) / np.linalg.norm(exact)

    def test_a_file_crops_and_answers_as_its_stack(self, desk):
        assert self.features(desk, model=desk / "layer_2.tflite") < 1e-5
        models = {"model": desk / "layer_2.tflite"}, {"model": "fashion_mnist_greedy", "layer": 2}
        filed, live = (evaluate(EvaluateSettings(dataset=desk / "photos", **m)) for m in models)
        assert filed["confusions"] == live["confusions"] and filed["pictures"] == 60

    def test_int8_is_calibrated_on_the_folder_unless_that_is_too_small(self, desk, capsys):
        assert 1e-4 < self.features(desk, precision="int8") < 0.05
        assert "products run in int8" in capsys.readouterr().out
        assert self.features(desk, precision="int8", images=desk / "photos/0") < 1e-5
        assert "run in float32" in capsys.readouterr().out

    def test_a_large_model_is_not_quantized_for_a_short_job(self, desk, monkeypatch, capsys):
        monkeypatch.setattr(engines, "_FEW_WEIGHTS", 0)
        assert self.features(desk, precision="int8") < 1e-5
        assert "longer than int8 saves" in capsys.readouterr().out

    def test_a_long_job_is_exact_in_the_quicker_runtime(self, desk, monkeypatch):
        monkeypatch.setattr(engines, "_WORTH_CONVERTING", 0)
        raced = []
        monkeypatch.setattr(engines, "_rate", lambda each: raced.append(each) or len(raced))
        assert self.features(desk) < 1e-5 and len(raced) == 2

    @pytest.mark.parametrize(
        ("flags", "cause"),
        [
            ({"layer": 1}, "only layer 2"),
            ({"precision": "int8"}, "runs in float32"),
            ({"ensemble": True}, "one head"),
            ({"model": "cut.tflite"}, "damaged"),
            ({"model": "cut.onnx"}, "damaged"),
            ({"model": "mnist_cdbn", "precision": "int8", "early_exit": True}, "not run in int8"),
        ],
    )
    def test_what_a_file_cannot_do_is_refused(self, desk, flags, cause, monkeypatch):
        monkeypatch.chdir(desk)
        for name in ("cut.tflite", "cut.onnx"):
            (desk / name).write_bytes((desk / "layer_2.tflite").read_bytes()[:999])
        with pytest.raises(InputError, match=cause):
            predict(PredictSettings(**{"model": "layer_2.tflite", "images": "photos"} | flags))

    def test_a_file_is_no_stack(self, desk):
        with pytest.raises(InputError, match="is an exported file"):
            zoo.load(desk / "layer_2.tflite")
