"""`--schedule=progressive`, whose layers start together and are frozen from the bottom."""

import numpy as np
import pytest

import zoo
from export import publish
from export.cli.settings import FlagError
from tests import helpers
from tests.helpers import metrics
from trainers.listeners.scoring import Scoring
from trainers.loop import steppers
from trainers.loop.run_directory import RunDirectory
from trainers.settings import GreedySettings

pytestmark = pytest.mark.usefixtures("unexported", "bare")

# An epoch has 5 steps, so the layers are frozen after 7, 14 and 20.
FLAGS = {"schedule": "progressive", "widths": "4,6,6", "k": 1, "epochs": 4}


def train(dataset, folder, **changes):
    return helpers.train_tiny(dataset, folder, **FLAGS | changes)


def rows(folder):
    return [row | {"seconds": 0} for row in metrics(folder)["layers"]]


def after_steps(monkeypatch, action=lambda count: None):
    steps, step = [], steppers.SharedBatch.step

    def counted(self):
        steps.append(step(self))
        action(len(steps))

    monkeypatch.setattr(steppers.SharedBatch, "step", counted)
    return steps


@pytest.fixture(scope="module")
def unbroken(tiny_npz, tmp_path_factory, unexported):
    folder, exported = tmp_path_factory.mktemp("unbroken"), {}
    with pytest.MonkeyPatch.context() as patch:
        steps = after_steps(patch)
        patch.setattr(
            publish,
            "publish_layer",
            lambda stack, n, *_: exported.update({n: (len(steps), stack.blocks[-1].get_weights())}),
        )
        return folder, train(tiny_npz, folder), exported


def test_each_layer_is_exported_when_it_is_frozen_and_never_changes(unbroken):
    folder, stack, exported = unbroken
    assert [steps for steps, _ in exported.values()] == [7, 14, 20]
    for block, (_, weights) in zip(stack.blocks, exported.values(), strict=True):
        np.testing.assert_equal(block.get_weights(), weights)
    assert [row["epochs"] for row in rows(folder)] == [1.4, 2.7, 4]
    assert [point["epoch"] for point in rows(folder)[-1]["curve"]] == [1, 2, 3, 4]
    assert all(row["accuracy"] > 0.9 and row["validation_accuracy"] for row in rows(folder))
    assert not (folder / "checkpoints/latest.npz").exists()


def test_gradients_cross_layers_and_the_lower_heads_send_none(tiny_npz, tmp_path):
    """Until a layer is frozen, it is backpropagation."""
    ours = train(tiny_npz, tmp_path / "ours", epochs="1,1,1")
    theirs = train(tiny_npz, tmp_path / "theirs", epochs=1, schedule="end_to_end")
    assert ours.headed_layers == [1, 2, 3]
    helpers.assert_same_weights(ours.up_to(3, heads=[3]), theirs, 1e-5)


@pytest.mark.parametrize(
    ("owner", "name", "nth", "steps_left"),
    [
        (steppers.SharedBatch, "collect", 10, 11),
        (Scoring, "layers_saved", 2, 6),
        (RunDirectory, "write_stack", 1, 13),
    ],
)
def test_it_resumes_exactly(owner, name, nth, steps_left, unbroken, tiny_npz, tmp_path):
    calls, original = [], getattr(owner, name)

    def failing(*arguments):
        calls.append(None)
        if len(calls) == nth:
            raise KeyboardInterrupt
        return original(*arguments)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(owner, name, failing)
        train(tiny_npz, tmp_path, checkpoint_seconds=0)
    with pytest.MonkeyPatch.context() as patch:
        steps = after_steps(patch)
        train(tiny_npz, tmp_path)
    assert len(steps) == steps_left and rows(tmp_path) == rows(unbroken[0])
    helpers.assert_same_weights(zoo.load(tmp_path), unbroken[1])


def test_replicas_learn_what_one_device_does(tiny_npz, tmp_path):
    flags = {"widths": "4,6", "epochs": 1, "validation_fraction": 0}
    one, two = (train(tiny_npz, tmp_path / n, replicas=n, **flags) for n in "12")
    helpers.assert_same_weights(one, two, 2e-4)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"epochs": "3,2"}, "rising list"),
        ({"optimizer": "path_cg", "batch_norm": False}, "spans several"),
        ({"network": "model.keras"}, "our own blocks"),
    ],
)
def test_what_cannot_be_frozen_in_turn_is_refused(flags, cause):
    with pytest.raises(FlagError, match=cause):
        GreedySettings(schedule="progressive", **flags)
