import csv

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import make_blobs, make_circles
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC

from tests import helpers
from trainers.probe import probe
from trainers.probing import classifiers, svm
from trainers.probing.classifiers import Examples
from trainers.settings import ProbeSettings


def circles(noise):
    sets = (Examples(*make_circles(200, noise=noise, factor=0.4, random_state=s)) for s in range(3))
    return classifiers.scaled(*sets)


def test_only_the_linear_probe_fails_on_rings():
    sets = circles(0.05)
    scores = {n: np.mean(fit(*sets) == sets[2].labels) for n, fit in classifiers.PROBES.items()}
    assert scores["linear"] < 0.65
    assert scores["nearest_neighbour"] == scores["svm"] == 1


@pytest.mark.parametrize("largest", [0, 1000])
def test_the_svm_is_scikit_learns_with_or_without_the_whole_kernel(largest, monkeypatch):
    monkeypatch.setattr(svm, "_LARGEST_KERNEL", largest)
    monkeypatch.setattr(svm, "_FIRST_EXAMPLES", 3)
    features, labels = make_blobs(400, centers=4, cluster_std=3, random_state=0)
    train, test = classifiers.scaled(*(Examples(features[i::2], labels[i::2] * 3) for i in (0, 1)))
    machines = svm.GaussianSVM(10), OneVsRestClassifier(SVC(C=10))
    ours, theirs = (each.fit(*train).decision_function(test.features) for each in machines)
    np.testing.assert_allclose(ours, theirs, atol=0.03)
    np.testing.assert_array_equal(machines[0].predict(test.features), 3 * ours.argmax(1))


def test_every_layer_is_probed_written_and_plotted(tiny_npz, tmp_path):
    helpers.random_stack().save(tmp_path / "stack.keras")
    rows = probe(ProbeSettings(model=tmp_path, dataset=tiny_npz, output=tmp_path, batch_size=5))
    assert [row["layer"] for row in rows] == [0, 1, 2, 3]
    assert rows[0] == {"layer": 0, "labels": 39, "linear": 1, "nearest_neighbour": 1, "svm": 1}
    written = list(csv.DictReader((tmp_path / "probe.csv").read_text().splitlines()))
    assert [float(row["svm"]) for row in written] == [row["svm"] for row in rows]
    few = {"labels": "3,6", "draws": 2, "concatenate": True, "probes": "svm"}
    rows = probe(ProbeSettings(model=tmp_path, dataset=tiny_npz, output=tmp_path, **few))
    assert [(row["labels"], row["layer"]) for row in rows] == [
        (n, d) for n in (3, 6) for d in range(4)
    ]
    assert np.asarray(Image.open(tmp_path / "probe.png")).std() > 0
