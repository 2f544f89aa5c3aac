"""Runs that a release stored, interrupted in their second layer, open and finish today."""

import shutil

import numpy as np
import pytest

import zoo
from export.cli import command
from tests import helpers
from trainers import cdbn, greedy
from trainers.settings import BeliefSettings, GreedySettings

FIXTURES = helpers.ROOT / "tests/fixtures/format_1"


@pytest.mark.parametrize(
    ("name", "trainer", "kind"),
    [("greedy", greedy, GreedySettings), ("cdbn", cdbn, BeliefSettings)],
)
def test_a_run_of_format_1_ends_as_it_did_then(name, trainer, kind, tmp_path, capsys):
    run = shutil.copytree(FIXTURES / name, tmp_path / name)
    images, expected = np.load(FIXTURES / "data.npz")["x_test"], np.load(run / "expected.npz")
    np.testing.assert_allclose(zoo.load(run).features(images), expected["layer_1"], atol=1e-4)
    flags = f"--flagfile={run}/flags.cfg", f"--dataset={FIXTURES}/data.npz", f"--run_dir={run}"
    stack = trainer.train(command.parse(kind, flags))
    assert "Layer 2: resuming" in capsys.readouterr().out
    np.testing.assert_allclose(stack.features(images), expected["layer_2"], atol=2e-3)
