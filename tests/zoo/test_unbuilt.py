"""Methods that need a layer's weights, before its first call."""

import keras
import numpy as np
import pytest

from tests.zoo.test_layers import LAYERS, MAPS
from zoo.layers import RBM, ConvRBM

SEED = [0, 1]
ON_VISIBLE_UNITS = {
    "up": (),
    "hidden_logits": (),
    "hidden_probabilities": (),
    "free_energy": (),
    "energy": (np.float32(0),),
    "sample_hidden": (SEED,),
    "gibbs": (SEED,),
}


@pytest.mark.parametrize("method", ON_VISIBLE_UNITS)
@pytest.mark.parametrize("make", [lambda **start: RBM(4, **start), lambda **s: ConvRBM(4, 3, **s)])
def test_an_rbm_builds_itself_for_its_visible_units(make, method):
    start = keras.initializers.RandomNormal(seed=0)
    fresh, called = (make(kernel_initializer=start) for _ in range(2))
    called(MAPS)
    found, expected = (getattr(x, method)(MAPS, *ON_VISIBLE_UNITS[method]) for x in (fresh, called))
    np.testing.assert_array_equal(found, expected)
    fresh(MAPS)
    assert len(fresh.weights) == len(called.weights)


def test_what_needs_no_more_than_it_is_given_works():
    assert RBM(4, sigma=2).gain == 0.25
    assert LAYERS["DCGAN"]().discriminate(MAPS).shape == (len(MAPS),)


@pytest.mark.parametrize(
    ("name", "method", "arguments"),
    [
        *((name, "frozen", ()) for name in LAYERS if hasattr(LAYERS[name](), "frozen")),
        *(
            (name, each, (MAPS,))
            for name in ("RBM", "ConvRBM")
            for each in ("down", "visible_mean")
        ),
        ("RBM", "sample_visible", (MAPS, SEED)),
        ("BatchNorm", "affine", ()),
        ("DCGAN", "generate", (np.zeros((1, 3)),)),
    ],
)
def test_what_cannot_know_the_weights_shapes_says_how_to_build(name, method, arguments):
    with pytest.raises(ValueError, match="Call it on some inputs first"):
        getattr(LAYERS[name](), method)(*arguments)
