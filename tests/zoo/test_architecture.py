import numpy as np
import pytest

import zoo
from tests import helpers
from zoo.architecture import Architecture, LayerDesign
from zoo.initializers import PassThrough


def ground(side):
    return zoo.Stack(zoo.layers.Preprocessing((side, side), [0.5], [0.3]), class_names=["a", "b"])


@pytest.mark.parametrize("head", ["next", "conv", "vgg_conv", "vgg_dense", "mlp", "mlp_sr"])
@pytest.mark.parametrize("side", [1, 5, 13])
def test_every_head_fits_every_map(head, side):
    stack = Architecture([LayerDesign(3, "max", head=head)] * 3).extend(ground(side), 0)
    assert stack.predict(np.zeros((2, side, side, 1), np.uint8)).shape == (2, 2)


def test_a_next_head_hands_its_convolutions_on():
    architecture = Architecture([LayerDesign(width) for width in (2, 3, 4, 5)])
    one = helpers.scramble(architecture.extend(ground(6), 0))
    two = architecture.extend(one, 1)
    helpers.assert_same_weights(two.blocks[1], one.heads[0].blocks[0])
    helpers.assert_same_weights(two.heads[1].blocks[0], one.heads[0].blocks[1])
    assert two.blocks[1].kernel is not one.heads[0].blocks[0].kernel


def test_a_new_layer_can_start_at_the_last_ones_risk():
    architecture = Architecture([LayerDesign(4)] * 2, k=1, batch_norm=False)
    one = helpers.scramble(architecture.extend(ground(6), 0))
    two = architecture.extend(one, 1)
    two.heads[1].set_weights(one.heads[0].get_weights())
    images, _ = helpers.bars(4, side=6)
    np.testing.assert_allclose(two.predict(images), one.predict(images), atol=1e-6)


def test_filters_beyond_the_inputs_are_random_and_seeded():
    kernel = PassThrough(seed=1)((3, 3, 4, 6)).numpy()
    assert np.count_nonzero(kernel[..., :4]) == 4
    assert kernel[..., 4:].all()
    np.testing.assert_array_equal(kernel, PassThrough(seed=1)((3, 3, 4, 6)))
