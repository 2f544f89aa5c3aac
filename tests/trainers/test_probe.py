import csv

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import make_circles
from sklearn.svm import SVC

from tests import helpers
from trainers.probe import probe
from trainers.probing import classifiers
from trainers.probing.classifiers import Examples
from trainers.settings import ProbeSettings


def circles(noise):
    sets = (Examples(*make_circles(200, noise=noise, factor=0.4, random_state=s)) for s in range(3))
    return classifiers.scaled(*sets)


def test_only_the_linear_probe_fails_on_rings():
    scores = {name: fit(*circles(0.05)) for name, fit in classifiers.PROBES.items()}
    assert scores["linear"] < 0.65
    assert scores["nearest_neighbour"] == scores["svm"] == 1


@pytest.mark.parametrize("largest", [0, 1000])
def test_the_svm_is_scikit_learns_with_a_stored_kernel_or_without(largest, monkeypatch):
    monkeypatch.setattr(classifiers, "_LARGEST_STORED_KERNEL", largest)
    train, _, test = circles(0.3)
    assert classifiers.svm(train, None, test) == SVC(C=10).fit(*train).score(*test) < 1


def test_every_layer_is_probed_written_and_plotted(tiny_npz, tmp_path):
    helpers.random_stack().save(tmp_path / "stack.keras")
    rows = probe(ProbeSettings(model=tmp_path, dataset=tiny_npz, output=tmp_path, batch_size=5))
    assert [row["layer"] for row in rows] == [0, 1, 2, 3]
    assert rows[0] == {"layer": 0, "linear": 1, "nearest_neighbour": 1, "svm": 1}
    written = list(csv.DictReader((tmp_path / "probe.csv").read_text().splitlines()))
    assert [float(row["svm"]) for row in written] == [row["svm"] for row in rows]
    assert np.asarray(Image.open(tmp_path / "probe.png")).std() > 0
