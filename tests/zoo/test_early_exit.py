import numpy as np
import pytest

import zoo
from export import publish
from export.session import served
from tests import helpers
from zoo import early_exit
from zoo.costs import by_layer
from zoo.layers import AuxiliaryHead, GreedyBlock
from zoo.layers.refinements import multiply_adds

IMAGES = np.random.default_rng(1).integers(0, 256, (20, 10, 10, 3), "u1")


def plain_stack(first_head=()):
    blocks = [GreedyBlock(4, "max_after"), GreedyBlock(8), GreedyBlock(8, "stride")]
    heads = [AuxiliaryHead(2, first_head), AuxiliaryHead(2), AuxiliaryHead(2)]
    return zoo.Stack(zoo.layers.Preprocessing((8, 8), [0], [1]), blocks, heads, ["a", "b"])


def test_costs_by_hand():
    stack = plain_stack([GreedyBlock(3)])
    blocks = 64 * 9 * 4 + 16 * 36 * 8 + 4 * 72 * 8
    assert np.sum(by_layer(stack)) == blocks + (16 * 36 * 3 + 24) + 2 * 64
    assert multiply_adds(zoo.load("mnist_cdbn").blocks[0], (None, 28, 28, 1)) == 28**2 * 64 * 48


def test_each_picture_gets_its_first_sure_heads_answer(tmp_path):
    stack = helpers.random_stack()
    predictions = {layer: stack.predict(IMAGES, layer=layer) for layer in (1, 2, 3)}
    stack = stack.with_exits({n: float(np.median(predictions[n].max(1))) for n in (1, 2)})
    expected, layers, _ = early_exit.outcome(stack, predictions)
    assert set(layers) == {1, 2, 3}
    stack.save(tmp_path / "stack.keras")
    found = zoo.load(tmp_path).predict(IMAGES, early_exit=True, batch_size=7)
    np.testing.assert_allclose(found, expected, atol=1e-5)
    with served(publish.publish_stack(stack, tmp_path)[-1]) as call:
        for rows in (slice(None), layers == 1, layers == 3):
            outputs = call("pixels", IMAGES[rows])
            np.testing.assert_array_equal(outputs["layer"], layers[rows])
            np.testing.assert_allclose(outputs["probabilities"], expected[rows], atol=1e-5)


def simulated(count, seed):
    """Calibrated heads, each of which sees a little more evidence than the last."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(2, size=count)
    logits = 2 * np.cumsum(2 * labels - 1 + rng.normal(size=(3, count)), axis=0)
    ones = 1 / (1 + np.exp(-logits))
    return {n: np.stack([1 - p, p], 1) for n, p in enumerate(ones, 1)}, labels


def test_thresholds_save_arithmetic_and_keep_their_promise_on_new_pictures():
    stack, (predictions, labels) = plain_stack(), simulated(50_000, seed=1)
    stack = stack.with_exits(early_exit.fit_thresholds(stack, *simulated(3000, seed=0)))
    answers, _, arithmetic = early_exit.outcome(stack, predictions)
    whole, early = ((each.argmax(1) == labels).mean() for each in (predictions[3], answers))
    assert arithmetic < 0.8 and early > whole - 0.005


@pytest.mark.parametrize(("count", "first_head"), [(60, []), (3000, [GreedyBlock(64)])])
def test_no_exit_rests_on_a_few_pictures_or_costs_more_than_it_saves(count, first_head):
    assert 1 not in early_exit.fit_thresholds(plain_stack(first_head), *simulated(count, seed=0))
