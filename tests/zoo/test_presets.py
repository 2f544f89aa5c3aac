import numpy as np
import pytest

import zoo
from export import publish
from tests import helpers
from trainers.data.options import DataSpec
from trainers.data.sources import open_data

TRAINED = helpers.ROOT / "zoo/trained"
SAMPLE = np.load(helpers.ROOT / "export/data/sample/fashion_mnist.npz")


def test_there_are_four_within_20_megabytes():
    assert zoo.presets() == ["cifar10_greedy", "fashion_mnist_greedy", "mnist_cdbn", "natural_cdbn"]
    assert sum(path.stat().st_size for path in TRAINED.iterdir()) < 20e6


@pytest.mark.parametrize("name", zoo.presets())
def test_a_preset_has_its_card_and_is_a_base_that_exports(name, tiny_npz, tmp_path):
    preset = zoo.load(name)
    assert (
        f"{preset.up_to(preset.depth, [preset.depth]).count_params():,}"
        in (TRAINED / f"{name}.md").read_text()
    )
    with helpers.without_exports():
        stack = helpers.train_tiny(
            tiny_npz, tmp_path, base=name, widths=4, epochs=0.2, max_examples=9
        )
    images, _ = helpers.bars(2, 40)
    np.testing.assert_array_equal(stack.features(images, preset.depth), preset.features(images))
    assert helpers.check_servable(publish.publish_layer(stack, preset.depth, tmp_path / "export"))


def test_the_fashion_preset_knows_the_sample():
    guesses = zoo.load("fashion_mnist_greedy").predict(SAMPLE["x_test"]).argmax(1)
    assert np.mean(guesses == SAMPLE["y_test"]) > 0.92


def test_a_preset_knows_the_pictures_that_it_trained_on():
    data = open_data(DataSpec(validation_fraction=0))
    seen = zoo.load("fashion_mnist_greedy").trained_on
    assert np.isin(data.train.contents, seen).all() and not np.isin(data.test.contents, seen).any()
    assert all(len(zoo.load(name).trained_on) for name in zoo.presets())


def test_a_run_with_a_presets_name_is_not_passed_over(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mnist_cdbn").mkdir()
    helpers.random_stack().save("mnist_cdbn/stack.keras")
    with pytest.raises(zoo.InputError, match=r"\./mnist_cdbn for the run"):
        zoo.load("mnist_cdbn")
    assert zoo.load("./mnist_cdbn").depth == 3
