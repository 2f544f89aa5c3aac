"""Whatever stops a run, the same command ends with the weights of an unbroken one."""

import errno
import signal
from pathlib import Path

import filelock
import numpy as np
import pytest

import zoo
from tests import helpers
from tests.helpers import metrics, train_tiny
from trainers.loop import checkpoint, steppers
from trainers.methods.supervised import SupervisedStage


@pytest.fixture(scope="module")
def unbroken(tiny_npz, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    train_tiny(tiny_npz, folder)
    return folder


def sabotaged(flags, *where):
    return helpers.finish(helpers.start("-c", helpers.SABOTAGE, *where, *flags))


def count_steps(monkeypatch):
    steps, step = [], steppers.SharedBatch.step
    monkeypatch.setattr(steppers.SharedBatch, "step", lambda self: steps.append(step(self)))
    return steps


def assert_ends_unbroken(folder, unbroken):
    helpers.assert_same_weights(zoo.load(folder), zoo.load(unbroken))
    ours, theirs = (
        [row | {"seconds": 0} for row in metrics(f)["layers"]] for f in (folder, unbroken)
    )
    assert ours == theirs
    assert [path.name for path in folder.glob("export/*/*")] == ["1"] * 4
    assert not list(folder.rglob(".draft*"))


@pytest.mark.parametrize(
    ("where", "steps_left"),
    [
        (("numpy.lib.format", "write_array", 60), 18),
        (("trainers.listeners.answers:Answers", "to_test", 1), 10),
        (("export.publish", "_verify", 2), 0),
        (("export.models_config", "write_models_config", 1), 10),
        (("trainers.loop.run_directory:RunDirectory", "drop_checkpoint", 1), 10),
    ],
    ids=["mid-checkpoint", "before the test", "mid-export", "after an export", "after the metrics"],
)
def test_a_kill_loses_no_finished_work(
    where, steps_left, unbroken, tiny_npz, tmp_path, monkeypatch
):
    flags = helpers.tiny_flags(tiny_npz, tmp_path, checkpoint_seconds=0)
    assert sabotaged(flags, *where, int(signal.SIGKILL))[0] == -signal.SIGKILL
    assert all(
        (version / "saved_model.pb").exists() for version in tmp_path.glob("export/*/[0-9]*")
    )
    steps = count_steps(monkeypatch)
    train_tiny(tiny_npz, tmp_path)
    assert len(steps) == steps_left
    assert_ends_unbroken(tmp_path, unbroken)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_checkpoints_first(number, unbroken, tiny_npz, tmp_path, monkeypatch):
    where = "trainers.loop.steppers:SharedBatch", "step", 13, int(number)
    status, _, errors = sabotaged(helpers.tiny_flags(tiny_npz, tmp_path), *where)
    assert status == 128 + number
    assert errors.endswith("The same command resumes.\n") and "Traceback" not in errors
    steps = count_steps(monkeypatch)
    train_tiny(tiny_npz, tmp_path)
    assert len(steps) == 7
    assert_ends_unbroken(tmp_path, unbroken)


def test_a_full_disk_keeps_the_last_checkpoint(unbroken, tiny_npz, tmp_path, monkeypatch):
    saved, savez = [], np.savez

    def filling(path, **arrays):
        saved.append(savez(path, **arrays))
        if len(saved) == 14:
            Path(path).write_bytes(b"half")
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"No space.*latest\.npz"):
        patch.setattr(np, "savez", filling)
        train_tiny(tiny_npz, tmp_path, checkpoint_seconds=0)
    assert checkpoint.read_position(tmp_path / "checkpoints/latest.npz").step == 3
    train_tiny(tiny_npz, tmp_path)
    assert_ends_unbroken(tmp_path, unbroken)


def test_a_nan_stops_the_run_before_it_is_saved(unbroken, tiny_npz, tmp_path, monkeypatch):
    def poison(stage, epoch):
        if epoch == 1 and stage.blocks[0].name == "block_2":
            stage.trainable_weights[0].assign(stage.trainable_weights[0] * np.nan)

    with monkeypatch.context() as patch, pytest.raises(zoo.InputError, match=r"Layer 2.*NaN"):
        patch.setattr(SupervisedStage, "start_epoch", poison)
        train_tiny(tiny_npz, tmp_path, checkpoint_seconds=0)
    train_tiny(tiny_npz, tmp_path)
    assert_ends_unbroken(tmp_path, unbroken)


def test_a_run_that_learned_nothing_takes_new_flags(tiny_npz, tmp_path):
    with pytest.raises(zoo.InputError, match="NaN"):
        train_tiny(tiny_npz, tmp_path, optimizer="sgd", learning_rate=1e30)
    assert train_tiny(tiny_npz, tmp_path, max_layers=1).depth == 1


def test_a_second_process_is_refused(tiny_npz, tmp_path):
    with filelock.FileLock(tmp_path / ".lock"):
        flags = helpers.tiny_flags(tiny_npz, tmp_path)
        status, _, errors = helpers.finish(helpers.start("-m", "trainers.greedy", *flags))
    assert status == 1 and "Another process" in errors
