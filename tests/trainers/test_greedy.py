"""Whole runs: what they write, and how they grow."""

import dataclasses
import shutil

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import zoo
from export.__main__ import ExportSettings, export
from export.cli import command
from export.session import served
from tests import helpers
from tests.helpers import metrics, train_tiny
from trainers.greedy import train
from trainers.loop import fit
from trainers.settings import GreedySettings
from zoo import assessment


@pytest.fixture(scope="module")
def finished(tiny_npz, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "run #1"
    train_tiny(tiny_npz, folder)
    return folder


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "moved")


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_command_learns_the_sample_from_any_folder_without_noise(tmp_path):
    flags = "--flagfile=configs/quickstart.cfg", "--epochs=1", "--max_layers=2"
    status, output, errors = helpers.finish(
        helpers.start("-m", "trainers.greedy", *flags, cwd=tmp_path)
    )
    assert (status, errors) == (0, "")
    assert "\r" not in output and "parameters" in output
    first, second = metrics(tmp_path / "runs/quickstart-sample")["layers"]
    assert 0.75 < first["accuracy"] < second["accuracy"]


def test_bad_input_is_one_line_and_leaves_nothing_behind(tmp_path):
    process = helpers.start("-m", "trainers.greedy", "--dataset=absent.npz", cwd=tmp_path)
    status, _, errors = helpers.finish(process)
    assert (status, errors) == (1, "Error: --dataset=absent.npz does not exist. Check the path.\n")
    assert not list(tmp_path.iterdir())


def test_exports_reproduce_the_recorded_accuracies(finished, tiny_npz):
    data, recorded = np.load(tiny_npz), metrics(finished)
    assert recorded["examples"] == {"train": 37, "validation": 4, "test": 13}
    rows = {f"layer_{row['layer']}": row for row in recorded["layers"]} | {
        "ensemble": recorded["ensemble"]
    }
    assert list(rows) == ["layer_1", "layer_2", "ensemble"]
    for name, row in rows.items():
        with served(finished / "export" / name / "1") as call:
            labels = call("pixels", data["x_test"])["label"].astype(int)
        assert np.mean(labels == data["y_test"]) == row["accuracy"] > 0.6


def test_tensorboard_has_the_curves(finished):
    events = EventAccumulator(str(finished / "tensorboard")).Reload()
    assert [event.step for event in events.Tensors("layer_2/validation_accuracy")] == [5, 10]


@pytest.mark.usefixtures("bare")
def test_the_recorded_flags_resume_and_train_nothing_again(finished, monkeypatch):
    monkeypatch.setattr(fit.Fit, "run", lambda _: pytest.fail("Trained again."))
    before = snapshot(finished)
    train(command.parse(GreedySettings, [f"--flagfile={finished}/flags.cfg"]))
    assert snapshot(finished) == before


def test_the_export_command_fills_a_folder_like_the_runs(finished, tmp_path):
    export(ExportSettings(model=finished, output=tmp_path))
    ours, theirs = (
        sorted(p.relative_to(f) for p in f.rglob("*")) for f in (tmp_path, finished / "export")
    )
    assert ours == theirs


def test_a_grown_run_is_one_that_was_deep_from_the_start(run, tiny_npz, tmp_path):
    before, rows = snapshot(run / "export/layer_2"), metrics(run)["layers"]
    deeper = {"max_layers": 3, "widths": "4,6,6,5", "epochs": "2,2,1"}
    grown = train_tiny(tiny_npz, run, **deeper)
    helpers.assert_same_weights(grown, train_tiny(tiny_npz, tmp_path / "deep", **deeper))
    assert snapshot(run / "export/layer_2") == before and metrics(run)["layers"][:2] == rows
    assert sorted(path.name for path in (run / "export/ensemble").iterdir()) == ["1", "2"]


@pytest.mark.usefixtures("bare")
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seed": 1}, r"--seed=0 \(now 1\)"),
        ({"widths": "4,6,9"}, r"--widths=4,6 \(now 4,6,9\)"),
        ({"max_examples": 20}, "--max_examples=auto"),
        ({"dataset": "sample"}, r"tiny.npz \(now sample\)"),
    ],
)
def test_flags_that_contradict_a_run_are_named(run, tiny_npz, changes, message):
    before = snapshot(run)
    with pytest.raises(zoo.InputError, match=message):
        train(GreedySettings(**helpers.TINY | {"dataset": tiny_npz, "run_dir": run} | changes))
    assert snapshot(run) == before


@pytest.mark.usefixtures("bare")
def test_data_may_move_but_not_change(run, tiny_npz, tmp_path):
    train_tiny(shutil.copy(tiny_npz, tmp_path / "data.npz"), run)
    helpers.write_npz(tmp_path / "data.npz", x_train=helpers.bars(41, seed=5)[0])
    with pytest.raises(zoo.InputError, match="contents have changed"):
        train_tiny(tmp_path / "data.npz", run)


@pytest.mark.usefixtures("bare")
def test_a_newer_format_or_a_strangers_folder_is_left_alone(run, tiny_npz):
    (run / "run.json").write_text('{"format": 99}')
    with pytest.raises(zoo.InputError, match="format 99"):
        train_tiny(tiny_npz, run)
    (run / "run.json").unlink()
    with pytest.raises(zoo.InputError, match="is not a run"):
        train_tiny(tiny_npz, run)


def test_a_base_stays_frozen_under_new_pictures_and_classes(finished, tmp_path):
    folder = helpers.write_folder(tmp_path / "photos", names=["cat", "dog", "dog"], side=20)
    stack = train_tiny(folder, tmp_path / "run", base=finished, max_layers=1)
    assert (stack.depth, stack.headed_layers, stack.class_names) == (3, [3], ["cat", "dog"])
    images, _ = helpers.bars(3)
    np.testing.assert_array_equal(stack.features(images, 2), zoo.load(finished).features(images))
    assert [row["accuracy"] is None for row in metrics(tmp_path / "run")["layers"]] == [
        True,
        True,
        False,
    ]
    assert len(list(tmp_path.glob("run/export/layer_*/1/saved_model.pb"))) == 3


@pytest.mark.usefixtures("bare")
def test_patience_stops_when_validation_stalls(tiny_npz, tmp_path, monkeypatch):
    scores = iter([0.5, 0.7, 0.7, 0.9])
    monkeypatch.setattr(assessment._OfClasses, "headline", lambda _: {"accuracy": next(scores)})
    assert train_tiny(tiny_npz, tmp_path, epochs=1, max_layers=9, patience=1).depth == 3


def test_the_papers_config_runs_with_flags_of_ones_own(tiny_npz, tmp_path):
    settings = command.parse(GreedySettings, ["--flagfile=configs/vgg11.cfg"])
    changes = {
        "widths": 4,
        "max_layers": 8,
        "epochs": 1,
        "image_size": 16,
        "schedule": "end_to_end",
    }
    stack = train(dataclasses.replace(settings, dataset=tiny_npz, run_dir=tmp_path, **changes))
    assert stack.headed_layers == [8]
    assert [row["accuracy"] is None for row in metrics(tmp_path)["layers"]] == [True] * 7 + [False]
    assert len(list(tmp_path.glob("export/layer_*/1/saved_model.pb"))) == 8
