"""`export.evaluate` scores what the model says, on the pictures that are new to it."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import zoo
from export.data import copies
from export.evaluate import EvaluateSettings, evaluate
from tests import helpers

PICTURES, LABELS = helpers.bars(18, 12, 3)
NAMES = ["top_bar", "Middle", "low"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """It finds the bar, but takes a low one for a middle one. It has trained on three pictures."""
    kernel = np.kron([[1, 0, 0], [0, 1, 0], [0, 1.1, 0]], np.ones((9, 1)))
    head = zoo.layers.LinearHead.of(kernel, np.zeros(3), (None, 12, 12, 3), grid=3)
    look = zoo.layers.Preprocessing((12, 12), [0.4] * 3, [1] * 3)
    seen = np.sort(copies.fingerprints(tf.constant(PICTURES[:3])))
    stack = zoo.Stack(look, [keras.layers.Identity()], [head], NAMES, trained_on=seen)
    stack.save(path := tmp_path_factory.mktemp("model") / "bars.keras")
    return path


def scores(model, dataset, **flags):
    return evaluate(EvaluateSettings(model=model, dataset=dataset, **flags))


def test_classes_are_matched_by_name_and_known_pictures_are_left_out(model, tmp_path, capsys):
    helpers.write_folder(tmp_path, names=("Top Bar", "middle", "low"))
    helpers.write_folder(tmp_path, 2, names=("aardvark",) * 3, seed=1)
    found, said = scores(model, tmp_path), capsys.readouterr().out
    assert (found["pictures"], found["accuracy"]) == (15, pytest.approx(2 / 3))
    assert [(row["precision"], row["recall"]) for row in found["classes"]] == [
        (1, 1),
        (0.5, 1),
        (None, 0),
    ]
    assert found["confusions"] == [{"truth": "low", "guess": "Middle", "pictures": 5}]
    assert all("/low/" in each["file"] for each in found["worst_mistakes"])
    assert found["unknown_classes"] == {"aardvark": 2} and "aardvark (2 pictures)" in said
    assert sorted(file[-6:] for file in found["trained_on"]["files"]) == [
        "/0.png",
        "/1.png",
        "/2.png",
    ]
    assert "trained on 3 pictures" in said and "has not learned the class low" in said


@pytest.mark.parametrize(
    ("arrays", "flags", "pictures"),
    [
        ({"x": PICTURES, "y": np.take(NAMES, LABELS)}, {}, 15),
        ({"x_test": PICTURES / 255, "y_test": LABELS}, {}, 15),
        (
            {
                "x_train": PICTURES[:9],
                "y_train": LABELS[:9],
                "x_val": PICTURES[9:],
                "y_val": LABELS[9:],
            },
            {},
            9,
        ),
        (
            {
                "x_train": PICTURES[:9],
                "y_train": LABELS[:9],
                "x_val": PICTURES[9:],
                "y_val": LABELS[9:],
            },
            {"split": "all"},
            15,
        ),
    ],
)
def test_arrays(arrays, flags, pictures, model, tmp_path):
    np.savez(tmp_path / "data.npz", **arrays)
    found = scores(model, tmp_path / "data.npz", **flags)
    assert (found["pictures"], found["accuracy"]) == (pictures, pytest.approx(2 / 3))


def test_a_manifests_test_split_may_have_one_class(model, tmp_path):
    helpers.write_folder(tmp_path, names=NAMES)
    (tmp_path / "m.csv").write_text("file;class;split\nlow\\5.png;low;test\nlow\\8.png;low;test")
    assert scores(model, tmp_path / "m.csv")["accuracy"] == 0


def test_there_is_no_score_on_training_pictures_alone(model, tmp_path, capsys):
    found = scores(model, helpers.write_folder(tmp_path, 3, NAMES))
    assert found["accuracy"] is None and found["trained_on"]["accuracy"] == pytest.approx(2 / 3)
    assert "it has no score" in capsys.readouterr().out


def test_data_that_the_model_cannot_speak_of_is_refused(model, tmp_path):
    with pytest.raises(zoo.InputError, match="knows none of them"):
        scores(model, helpers.write_folder(tmp_path))
    with pytest.raises(zoo.InputError, match="has no test split"):
        scores(model, tmp_path, split="test")
