"""From a pretrained base and a folder or manifest to a scored, served and evaluated model."""

import csv
import json
import shutil

import keras
import numpy as np
import pytest

import zoo
from export import evaluate, predict
from export.cli import command
from export.session import served
from tests import checkpoints, helpers, stand_in_hub
from trainers import greedy
from trainers.data import sources
from trainers.data.options import DataSpec
from trainers.settings import GreedySettings
from trainers.transfer import features, transferring


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return checkpoints.write(tmp_path_factory.mktemp("base"), "basic")


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Pictures with a bar at one of three heights, and a manifest that says so in three ways."""
    root = helpers.write_folder(tmp_path_factory.mktemp("data") / "photos", 90, side=24)
    rows = [("path", "label", "tags", "height", "patient")]
    for path in sorted(root.glob("*/*.png")):
        name, place = path.parent.name, "abc".index(path.parent.name)
        tags = ["top;=edge", "middle", "bottom;=edge"][place]
        rows.append(
            (f"photos/{name}/{path.name}", name, tags, 100.5 + 20 * place, int(path.stem) // 6)
        )
    with (root.parent / "all.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return root


def train(run, **flags):
    flags = {"run_dir": run, "precision": "float32"} | flags
    given = ["--flagfile=configs/photos.cfg", *(f"--{name}={each}" for name, each in flags.items())]
    return greedy.train(command.parse(GreedySettings, given))


def evaluated(model, dataset, **flags):
    return evaluate.evaluate(evaluate.EvaluateSettings(model=model, dataset=dataset, **flags))


def test_a_folder_becomes_a_credited_model_that_is_served_and_evaluated(photos, tmp_path, capsys):
    model, run = checkpoints.write(tmp_path / "model", "dinov2"), tmp_path / "run"
    with stand_in_hub.serving({"lab/tiny": model}, tmp_path / "cache"):
        stack = train(run, base="hf://lab/tiny", dataset=photos)
    last = helpers.metrics(run)["layers"][-1]
    assert stack.headed_layers == [1, 2] and last["accuracy"] > 0.8 and last["base"]
    for text in (capsys.readouterr().out, (run / "report.html").read_text()):
        assert "licence mit), pretrained by lab" in text and "not those of layerwise" in text
    assert f"--base=hf://lab/tiny@{stand_in_hub.COMMIT}" in (run / "flags.cfg").read_text()
    pictures, version = helpers.bars(6, 24, 3, seed=5)[0], run / "export/layer_2/1"
    with served(version) as call:
        np.testing.assert_allclose(
            call("pixels", pictures)["probabilities"], stack.predict(pictures), atol=1e-4
        )
    assert (
        json.loads((version / "assets.extra/layerwise.json").read_text())["origin"]["licence"]
        == "mit"
    )

    found = evaluated(run, photos, output=tmp_path / "scores.json")
    assert json.loads((tmp_path / "scores.json").read_text()) == found
    assert (found["accuracy"], found["accuracy_interval"]) == (
        last["accuracy"],
        last["accuracy_interval"],
    )
    assert found["calibration_error"] == pytest.approx(last["calibration_error"], abs=1e-4)
    assert found["trained_on"]["pictures"] == helpers.metrics(run)["examples"]["train"]

    with stand_in_hub.serving({}, tmp_path / "empty") as hub:
        train(run, base="hf://lab/tiny", dataset=photos)
    assert not hub.asked and not (run / "export/layer_2/2").exists()


@pytest.mark.usefixtures("bare")
def test_running_again_takes_only_the_new_pictures(base, photos, tmp_path, monkeypatch):
    grown, run, counts = shutil.copytree(photos, tmp_path / "photos"), tmp_path / "run", []
    train(run, base=base, dataset=grown)
    compute = features._computed
    monkeypatch.setattr(
        features,
        "_computed",
        lambda s, split, *rest: counts.append(len(split)) or compute(s, split, *rest),
    )
    helpers.write_folder(grown, 3, side=24, suffix="bmp", seed=7)
    again = train(run, base=base, dataset=grown)
    assert sum(counts) == 3 and sum(helpers.metrics(run)["examples"].values()) == 93
    helpers.assert_same_weights(again, train(tmp_path / "new", base=base, dataset=grown), 1e-2)
    others = helpers.write_folder(tmp_path / "others", 30, side=24, seed=9)
    for flags, message in [
        ({"dataset": others}, "a model of other pictures or other labels"),
        ({"dataset": photos.parent / "all.csv", "target": "tags"}, "other labels"),
        ({"base": checkpoints.write(tmp_path / "vit", "vit")}, "was trained with --base"),
        ({"image_size": 40}, "was trained with --image_size"),
        ({"max_layers": 1}, "was run with --max_layers=0"),
    ]:
        with pytest.raises(zoo.InputError, match=message):
            train(run, **{"base": base, "dataset": grown} | flags)
    helpers.assert_same_weights(zoo.load(run), again)


@pytest.mark.usefixtures("bare")
@pytest.mark.parametrize("rate", [0.02, 0])
def test_tuning_is_kept_only_where_it_pays(rate, base, tmp_path, monkeypatch):
    # One class has faint stripes, which the base's features all but miss.
    rng, labels = np.random.default_rng(0), np.arange(400) % 2
    pictures = rng.integers(60, 196, (400, 32, 32, 1), "uint8")
    pictures[:, ::2] += 5 * labels.astype("uint8")[:, None, None, None]
    pictures[:, 1::2] -= 5 * labels.astype("uint8")[:, None, None, None]
    np.savez(data := tmp_path / "data.npz", x_train=pictures, y_train=labels)
    flags = {"base": base, "dataset": data, "tune": "always", "learning_rate": rate, "shift": 0}
    stack = train(tmp_path / "run", **flags, epochs=8 if rate else 0.1, crop_fraction=1)
    found = helpers.metrics(tmp_path / "run")
    assert found["tuning"]["kept"] == bool(rate) and stack.origin.tuned == 2 * bool(rate)
    same = np.array_equal(
        stack.blocks[1].get_weights()[0], zoo.load(base).blocks[1].get_weights()[0]
    )
    assert same != bool(rate)
    if rate:
        assert found["layers"][-1]["accuracy"] > found["tuning"]["before"]
        monkeypatch.delattr(transferring.Transfer, "_better_tuned")
        helpers.assert_same_weights(train(tmp_path / "run", **flags, crop_fraction=1), stack)


@pytest.mark.usefixtures("bare")
def test_new_layers_go_on_a_transformer_and_on_a_keras_model_of_unknown_range(photos, tmp_path):
    steps = [keras.layers.Conv2D(6, 3, 4, activation="tanh"), keras.layers.Conv2D(6, 1)]
    keras.utils.set_random_seed(0)
    keras.Sequential([keras.Input((24, 24, 3)), *steps]).save(tmp_path / "mine.keras")
    for base in (checkpoints.write(tmp_path / "vit", "vit"), tmp_path / "mine.keras"):
        run = tmp_path / f"run{base.suffix}"
        stack = helpers.train_tiny(photos, run, base=base, widths=4, k=1, epochs=1)
        assert stack.depth == 3 and stack.origin.layers == 2
        maps = zoo.load(base, pixel_range=(0, 1) if base.suffix else None).blocks[1].get_weights()
        np.testing.assert_array_equal(stack.blocks[1].get_weights()[0], maps[0])
    assert "--pixel_range=auto" not in (run / "flags.cfg").read_text()
    with pytest.raises(zoo.InputError, match="takes 24 x 24 pixels"):
        train(tmp_path / "other", base=base, dataset=photos, image_size=48)


@pytest.mark.parametrize("target", ["tags", "height"])
@pytest.mark.parametrize("way", ["heads", "layers"])
def test_labels_and_quantities_go_from_training_to_every_answer(
    target, way, base, photos, tmp_path, request
):
    manifest, run = photos.parent / "all.csv", tmp_path / "run"
    if way == "heads":
        request.getfixturevalue("no_exports")
        stack = train(run, base=base, dataset=manifest, target=target, tune="never")
    else:
        flags = {"target": target, "epochs": 12, "flip": False, "widths": 6, "max_layers": 1}
        stack = helpers.train_tiny(manifest, run, **flags)
    last, found = helpers.metrics(run)["layers"][-1], evaluated(run, manifest, target=target)
    key, names = (
        ("f1", ["=edge", "bottom", "middle", "top"]) if target == "tags" else ("r2", ["height"])
    )
    assert stack.class_names == names and last[key] > 0.8
    assert found[key] == pytest.approx(last[key], abs=1e-3)
    assert "Scores by name" in (run / "report.html").read_text()
    if way == "heads":
        return
    file, output = photos / "a/0.png", tmp_path / "answers.csv"
    predict.predict(predict.PredictSettings(model=run, images=file, output=output))
    (row,) = csv.DictReader(output.read_text().splitlines())
    with served(run / "export/layer_1/1") as call:
        answer = call("serving_default", [file.read_bytes()])
    if target == "tags":
        assert (row["labels"], answer["labels"][0]) == ("'=edge;top", b"=edge;top")
        assert float(row["probability_top"]) == pytest.approx(
            answer["probabilities"][0, 3], abs=1e-4
        )
    else:
        assert float(row["height"]) == pytest.approx(answer["values"].item(), abs=0.01)
        assert answer["values"].item() == pytest.approx(100.5, abs=8)


def test_a_group_stays_on_one_side_even_as_it_grows(photos):
    def sides(manifest):
        data = sources.open_data(
            DataSpec(str(manifest), target=("label",), validation_fraction=0.2)
        )
        assert set(data.train.labels) == {0, 1, 2}
        return {name: set(split.groups) for name, split in data.splits().items()}

    whole = sides(photos.parent / "all.csv")
    assert len(whole) == 3 and sum(map(len, whole.values())) == 15
    lines = (photos.parent / "all.csv").read_text().splitlines()
    (photos.parent / "fewer.csv").write_text("\n".join(lines[:-9]))
    assert sides(photos.parent / "fewer.csv")["test"] == whole["test"]
