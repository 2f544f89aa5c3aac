"""Runs that a release stored, interrupted in their second layer, open and finish today."""

import os
import shutil
import time

import numpy as np
import pytest
import tensorflow as tf

import zoo
from export.cli import command
from export.data import copies
from tests import helpers
from trainers import cdbn, greedy
from trainers.probing import separability
from trainers.settings import BeliefSettings, GreedySettings, ProbeSettings

pytestmark = pytest.mark.usefixtures("unexported", "bare")

FIXTURES = helpers.ROOT / "tests/fixtures"
FORMAT_1 = FIXTURES / "format_1"
EXPECTED = np.load(FORMAT_1 / "folder/expected.npz")
TRAINED_ON = copies.fingerprints(
    tf.constant(helpers.bars(30, 12, 3)[0][EXPECTED["trained"]])
).numpy()


@pytest.mark.parametrize(
    ("name", "trainer", "kind"),
    [
        ("format_1/greedy", greedy, GreedySettings),
        ("format_1/cdbn", cdbn, BeliefSettings),
        ("format_2/greedy", greedy, GreedySettings),
    ],
)
def test_a_stored_run_ends_as_it_did_then(name, trainer, kind, tmp_path, capsys):
    run = shutil.copytree(FIXTURES / name, tmp_path / name)
    images, expected = np.load(FORMAT_1 / "data.npz")["x_test"], np.load(run / "expected.npz")
    np.testing.assert_allclose(zoo.load(run).features(images), expected["layer_1"], atol=1e-4)
    flags = f"--flagfile={run}/flags.cfg", f"--dataset={FORMAT_1}/data.npz", f"--run_dir={run}"
    stack = trainer.train(command.parse(kind, flags))
    assert "Layer 2: resuming" in capsys.readouterr().out
    np.testing.assert_allclose(stack.features(images), expected["layer_2"], atol=2e-3)


@pytest.fixture
def old(tmp_path):
    """A run of format 1 that divided a folder, and that folder. Format 1 read no PPM."""
    photos = helpers.write_folder(tmp_path / "photos", 30, suffix="bmp")
    helpers.write_folder(photos, 3, suffix="ppm", seed=1)
    run = shutil.copytree(FORMAT_1 / "folder", tmp_path / "run")
    flags = (run / "flags.cfg").read_text().replace("=photos", f"={photos}")
    (run / "flags.cfg").write_text(flags)
    os.utime(run / "run.json", (time.time() + 0.01,) * 2)
    return run, photos


def held_out(model, dataset):
    settings = ProbeSettings(model=model, dataset=dataset)
    return separability._unseen_data(zoo.load(model), settings).test.contents


def test_a_run_of_format_1_keeps_its_split_and_learns_what_it_trained_on(old):
    run, photos = old
    for _ in range(2):
        stack = helpers.train_tiny(photos, run)
    np.testing.assert_allclose(stack.features(EXPECTED["images"]), EXPECTED["layer_2"], atol=2e-3)
    assert helpers.metrics(run)["examples"] == {"train": 22, "validation": 2, "test": 6}
    assert all("accuracy_interval" in row for row in helpers.metrics(run)["layers"])
    assert set(zoo.load(run).trained_on) == set(TRAINED_ON)
    helpers.write_folder(photos, 30, suffix="bmp", seed=2)
    with pytest.raises(zoo.InputError, match="contents have changed"):
        helpers.train_tiny(photos, run)


def test_its_training_pictures_are_found_again_though_the_folder_has_grown(old):
    run, photos = old
    time.sleep(0.05)
    helpers.write_folder(photos, 9, suffix="png", seed=3)
    tested = held_out(run, photos)
    assert len(tested) >= 6 and not np.isin(tested, TRAINED_ON).any()


def test_its_bare_stack_is_tested_on_the_old_test_split_with_a_warning(old, tmp_path, capsys):
    run, photos = old
    tested = held_out(shutil.copy(run / "stack.keras", tmp_path / "bare.keras"), photos)
    assert len(tested) >= 3 and not np.isin(tested, TRAINED_ON).any()
    assert "the scores may be too high" in capsys.readouterr().err


def test_no_test_split_is_made_up_once_they_cannot_be_found(old):
    run, photos = old
    for name in "abc":
        (photos / name).rename(photos / f"{9 - ord(name)}")
    with pytest.raises(zoo.InputError, match="no record of its training pictures"):
        held_out(run, photos)


def test_a_run_that_began_without_balance_goes_on_without(tmp_path):
    run = shutil.copytree(FIXTURES / "format_2/greedy", tmp_path / "run")
    flags = f"--flagfile={run}/flags.cfg", f"--dataset={FORMAT_1}/data.npz", f"--run_dir={run}"
    with pytest.raises(zoo.InputError, match=r"--balance=false \(now true\)"):
        greedy.train(command.parse(GreedySettings, [*flags, "--balance"]))
