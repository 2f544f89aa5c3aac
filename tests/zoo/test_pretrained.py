"""Pretrained models as stacks. `python -m benchmarks.references --tiny` writes the reference."""

import shutil
import sys

import keras
import ml_dtypes
import numpy as np
import pytest
from keras import layers
from PIL import Image

import zoo
from tests import checkpoints, helpers, stand_in_hub
from tests.checkpoints import PIXELS
from zoo import costs
from zoo.pretrained.keras_stack import UnknownScaleWarning

REFERENCE = np.load(helpers.ROOT / "tests/fixtures/transformers.npz")
PICTURES = np.random.default_rng(0).integers(0, 256, (2, 32, 32, 3), "uint8")


@pytest.mark.parametrize("kind", [*checkpoints.CONFIGS, "timm"])
def test_it_computes_what_transformers_does_and_survives_a_file(kind, tmp_path):
    zoo.load(checkpoints.write(tmp_path / "model", kind)).save(tmp_path / "stack.keras")
    stack, key = zoo.load(tmp_path / "stack.keras"), kind.replace("timm", "bottleneck")
    assert stack.depth == 2 and stack.headed_layers == [2]
    for layer in (1, 2):
        maps, answers = stack.propagate(PIXELS, layer, [layer])
        np.testing.assert_allclose(maps, REFERENCE[f"{key}_{layer}"], atol=1e-4, rtol=1e-4)
    np.testing.assert_allclose(answers[0], REFERENCE[f"{key}_probabilities"], atol=1e-5)
    assert stack.class_names == (list("012") if kind == "timm" else ["ant", "bee", "cat"])
    assert (stack.origin.source, stack.origin.licence, stack.origin.layers) == ("model", "mit", 2)


@pytest.mark.parametrize(
    ("kind", "view", "mean"),
    [
        ("vit", (1.0, True, "bilinear"), 0.5),
        ("dinov2", (0.8, False, "bicubic"), 0.5),
        ("basic", (0.9, False, "bicubic"), 0.5),
        ("bottleneck", (0.875, False, "bicubic"), 0.5),
        ("timm", (0.95, False, "bicubic"), 0.4),
    ],
)
def test_it_has_its_own_preprocessing(kind, view, mean, tmp_path):
    look = zoo.load(checkpoints.write(tmp_path, kind)).preprocessing
    assert (look.view.crop_fraction, look.view.stretch, look.view.interpolation) == view
    assert look.view.shape == (32, 32, 3) and look.mean[1] == pytest.approx(mean)


@pytest.mark.parametrize("kind", ["dinov2", "bottleneck"])
def test_a_stack_that_a_release_stored_has_the_same_answers(kind):
    stack = zoo.load(helpers.ROOT / f"tests/fixtures/format_2/{kind}.keras")
    sharpened = REFERENCE[f"{kind}_probabilities"] ** 2
    expected = sharpened / sharpened.sum(1, keepdims=True)
    np.testing.assert_allclose(stack.propagate(PIXELS, 2, [2])[1][0], expected, atol=1e-5)
    assert stack.origin.licence == "mit" and stack.preprocessing.view.interpolation == "bicubic"


def test_a_bicubic_view_is_pillows():
    smooth = PICTURES[:1] // 2 + 64
    look = zoo.layers.Preprocessing((50, 50), [0] * 3, [1] * 3, interpolation="bicubic")
    expected = Image.fromarray(smooth[0]).resize((50, 50), Image.Resampling.BICUBIC)
    np.testing.assert_allclose(np.int32(look.view.of(smooth)[0]), np.int32(expected), atol=1)


def test_its_arithmetic_is_counted_at_its_own_size(tmp_path):
    vit, resnet = (zoo.load(checkpoints.write(tmp_path / k, k)) for k in ("vit", "basic"))
    assert costs.by_layer(vit)[0][2] == 17 * (4 * 12 * 12 + 2 * 12 * 24) + 2 * 17 * 17 * 12
    assert costs.by_layer(resnet)[0][2] == 4 * 4 * (9 * 8 * 16 + 9 * 16 * 16 + 8 * 16)


def test_half_precision_weights_and_other_cuts_give_the_same_features(tmp_path):
    whole = zoo.load(checkpoints.write(tmp_path / "a", "basic"))
    other = zoo.load(checkpoints.write(tmp_path / "b", "basic", ml_dtypes.bfloat16), parts=3)
    assert other.depth == 3
    np.testing.assert_allclose(other.features(PICTURES), whole.features(PICTURES), 0.05, 0.05)


@pytest.mark.parametrize(
    ("kind", "changes", "message"),
    [
        ("vit", {"model_type": "swin"}, "the architecture swin, which is not supported"),
        ("vit", {"hidden_act": "quick_gelu"}, "hidden_act=quick_gelu"),
        ("vit", {"num_hidden_layers": 3}, "do not fit its config.json"),
        ("dinov2", {"use_swiglu_ffn": True}, "use_swiglu_ffn"),
        ("timm", {"architecture": "resnetaa50"}, "the architecture resnetaa50"),
        ("timm", {"model_args": {"output_stride": 8}}, "output_stride"),
    ],
)
def test_a_variant_that_would_be_computed_wrongly_is_refused(kind, changes, message, tmp_path):
    with pytest.raises(zoo.InputError, match=message):
        zoo.load(checkpoints.write(tmp_path, kind, **changes))


def test_missing_pickled_and_damaged_weights_are_refused(tmp_path, monkeypatch):
    weights = checkpoints.write(tmp_path, "vit") / "model.safetensors"
    weights.write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(zoo.InputError, match="pointer of Git LFS"):
        zoo.load(tmp_path)
    monkeypatch.setitem(sys.modules, "safetensors", None)
    with pytest.raises(zoo.InputError, match=r"pip install .*\[hub\]"):
        zoo.load(tmp_path)
    weights.rename(tmp_path / "pytorch_model.bin")
    with pytest.raises(zoo.InputError, match="pickled weights are never loaded"):
        zoo.load(tmp_path)


@pytest.fixture
def hub(tmp_path):
    good = checkpoints.write(tmp_path / "good", "dinov2")
    (good / "modeling_remote.py").write_text("raise SystemExit")
    other = checkpoints.write(tmp_path / "other", "vit", model_type="swin")
    models = {"lab/tiny": good, "lab/gated": good, "lab/swin": other}
    with stand_in_hub.serving(models, tmp_path / "cache") as served:
        yield served


def test_a_model_is_fetched_once_without_its_code_and_is_credited(hub, tmp_path):
    origin = zoo.load("hf://lab/tiny").origin
    assert (origin.source, origin.author, origin.licence) == ("hf://lab/tiny", "lab", "mit")
    assert origin.revision == stand_in_hub.COMMIT
    assert not any(path.endswith(".py") for path in hub.asked)
    hub.offline = True
    assert zoo.load("hf://lab/tiny").origin == origin
    shutil.rmtree(tmp_path / "cache")
    with pytest.raises(zoo.InputError, match="cannot be reached"):
        zoo.load("hf://lab/tiny")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("lab/absent", "is not on Hugging Face"),
        ("lab/gated", "is gated"),
        ("lab/swin", "the architecture swin"),
        ("lab/tiny@v9", "no such revision"),
        ("tiny", "Write it as hf://OWNER/NAME"),
    ],
)
def test_what_cannot_be_fetched_gets_one_line_and_no_weights(name, message, hub, capsys):
    with pytest.raises(zoo.InputError, match=message) as caught:
        zoo.load(f"hf://{name}")
    assert "\n" not in str(caught.value) and not capsys.readouterr().err
    assert not any("safetensors" in path for path in hub.asked)


def keras_model(first, name="mine"):
    maps = first(pictures := keras.Input((32, 32, 3)))
    for _ in range(3):
        maps = layers.Conv2D(4, 3, padding="same")(maps)
        maps = layers.ReLU()(layers.BatchNormalization()(maps))
    vector = layers.Dropout(0.5)(layers.GlobalAveragePooling2D()(maps))
    model = keras.Model(pictures, layers.Dense(5, "softmax")(vector), name=name)
    return model, keras.Model(pictures, maps)


@pytest.mark.parametrize(
    ("first", "name", "given"),
    [
        (layers.Rescaling(1 / 255), "mine", lambda x: x),
        (lambda x: x, "resnet50", keras.applications.resnet.preprocess_input),
        (lambda x: x, "mobilenetv2_1.00_224", keras.applications.mobilenet_v2.preprocess_input),
        (lambda x: x, "densenet121", keras.applications.densenet.preprocess_input),
    ],
)
def test_a_keras_model_gives_its_own_last_map(first, name, given, tmp_path):
    model, backbone = keras_model(first, name)
    model.save(tmp_path / "mine.keras")
    stack = zoo.load(tmp_path / "mine.keras")
    assert stack.depth == 3 and stack.origin.source == "mine.keras"
    expected = backbone(given(PICTURES.astype("float32")))
    np.testing.assert_allclose(stack.feature_map(PICTURES), expected, atol=1e-3)


def test_a_keras_model_without_a_scaling_takes_a_range_or_says_what_it_assumed(tmp_path):
    model, backbone = keras_model(lambda x: x)
    model.save(path := tmp_path / "mine.keras")
    with pytest.warns(UnknownScaleWarning, match="0 to 255"):
        zoo.load(path)
    found = zoo.load(path, pixel_range=(-1, 1), parts=2).feature_map(PICTURES)
    np.testing.assert_allclose(found, backbone(PICTURES / 127.5 - 1), atol=1e-5)
