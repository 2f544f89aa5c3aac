"""The commands that run a stack over a folder."""

import csv

import numpy as np
import pytest

from export.features import FeatureSettings, write_features
from export.predict import PredictSettings, predict
from tests import helpers
from trainers.generate import generate
from trainers.settings import GenerateSettings
from zoo import InputError, outputs
from zoo.pictures.reading import read_picture

CLASSES = ["=1+1", "-2", 'é, "b"']


@pytest.fixture(scope="module")
def stack():
    stack = helpers.random_stack(crop_fraction=0.8)
    stack.class_names = CLASSES
    return stack


@pytest.fixture
def flags(stack, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stack.save("stack.keras")
    folder = helpers.write_folder(tmp_path / "@photos", 7, ("a b", "[ü]", "c/d"), suffix="JPG")
    (folder / "broken.png").write_text("no picture")
    return {"model": ".", "images": "@photos", "batch_size": 3}


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-5), ("bfloat16", 0.03)])
def test_features_are_pythons_and_a_bad_file_is_named_and_skipped(
    stack, flags, precision, tolerance, capsys
):
    write_features(FeatureSettings(layer=2, output="out/f.npz", precision=precision, **flags))
    with np.load("out/f.npz", allow_pickle=False) as written:
        features, paths = written["features"], written["paths"]
    assert paths.dtype.kind == "U" and len(paths) == 7 and features.dtype == "float32"
    expected = stack.features([read_picture(path) for path in paths], layer=2)
    np.testing.assert_allclose(features, expected, atol=tolerance)
    output = capsys.readouterr().out
    assert "broken.png" in output and "Skipped 1 of 8" in output


@pytest.mark.parametrize("ensemble", [False, True])
def test_predictions_are_pythons_and_stay_text_in_a_spreadsheet(stack, flags, ensemble):
    predict(PredictSettings(output="p.csv", top=9, ensemble=ensemble, **flags))
    with open("p.csv", encoding="utf-8", newline="") as file:  # noqa: PTH123
        rows = list(csv.DictReader(file))
    assert len(rows) == 7 and all(row["path"].startswith("./@photos/") for row in rows)
    expected = stack.predict([read_picture(row["path"]) for row in rows], ensemble=ensemble)
    for row, probabilities in zip(rows, expected, strict=True):
        found = {row[f"label{n}"]: float(row[f"probability{n}"]) for n in ("", "_2", "_3")}
        assert [found[name] for name in ("'=1+1", *CLASSES[1:])] == pytest.approx(
            probabilities, abs=1e-5
        )
        assert float(row["probability"]) == max(found.values())


def test_one_files_prediction_is_printed(stack, flags, capsys):
    predict(PredictSettings(**flags | {"images": "@photos/a b/0.JPG"}))
    best = stack.predict([read_picture("@photos/a b/0.JPG")]).argmax()
    assert capsys.readouterr().out.startswith(f"@photos/a b/0.JPG: {CLASSES[best]} ")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"layer": 4}, "no layer 4"),
        ({"images": "nowhere"}, "does not exist"),
        ({"images": "@photos/broken.png"}, "no picture that can be read"),
    ],
)
def test_a_failure_leaves_the_old_output_alone(flags, change, cause, tmp_path):
    (tmp_path / "features.npz").write_text("old")
    with pytest.raises(InputError, match=cause):
        write_features(FeatureSettings(overwrite=True, **flags | change))
    assert (tmp_path / "features.npz").read_text() == "old" and not list(tmp_path.glob(".draft*"))


@pytest.mark.parametrize(
    ("work", "kind", "name"),
    [(write_features, FeatureSettings, "data.npz"), (predict, PredictSettings, "labels.csv")],
)
def test_only_our_own_output_is_replaced_unasked(work, kind, name, flags, tmp_path):
    (path := tmp_path / name).write_bytes(b"mine")
    path.chmod(0o600)
    with pytest.raises(InputError, match=f"{name} exists.*--overwrite"):
        work(kind(output=name, **flags))
    assert path.read_bytes() == b"mine"
    for overwrite in (True, False):
        work(kind(output=name, overwrite=overwrite, **flags))
    assert path.read_bytes() != b"mine" and path.stat().st_mode & 0o777 == 0o600


def test_generated_pictures_replace_no_input_and_no_file_of_the_users(tmp_path):
    picture = helpers.encode(helpers.bars(1, 28)[0][0])
    for name in ("sheet.png", "sample_2.png"):
        (tmp_path / name).write_bytes(picture)
    flags = {"model": "mnist_cdbn", "output": tmp_path, "sweeps": 0}
    with pytest.raises(InputError, match=r"sheet\.png is an input"):
        generate(GenerateSettings(images=tmp_path, overwrite=True, **flags))
    (tmp_path / "sheet.png").rename(tmp_path / "art.png")
    with pytest.raises(InputError, match=r"sample_2\.png exists"):
        generate(GenerateSettings(**flags))
    for _ in range(2):
        generate(GenerateSettings(images=tmp_path, **flags))
    results = {"sheet.png", "art.png.completed.png", "sample_2.png.completed.png"}
    assert outputs.written_in(tmp_path) == results
    assert {(tmp_path / name).read_bytes() for name in ("art.png", "sample_2.png")} == {picture}
