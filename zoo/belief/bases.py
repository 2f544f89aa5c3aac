"""What each filter of a belief network stands for, in pixels."""

import itertools
from collections.abc import Sequence

import numpy as np
from keras import ops

from zoo.layers.boltzmann import BoltzmannLayer, is_boltzmann
from zoo.stack import Stack

_MOST = 100


def belief_layers(stack: Stack) -> list[BoltzmannLayer]:
    """The RBMs at the bottom of a stack, up to any other kind of block."""
    return list(itertools.takewhile(is_boltzmann, stack.blocks))


def bases(layers: Sequence[BoltzmannLayer]) -> np.ndarray:
    """The last layer's strongest filters, up to 100, as pictures (N, H, W, C).

    Above the first layer, a filter's positive weights place the filters of the layer below.
    """
    top = layers[-1]
    kernel = ops.convert_to_numpy(top.kernel)
    filters = kernel.reshape(-1, kernel.shape[-1]).T
    strongest = np.argsort(-np.linalg.norm(filters, axis=1), kind="stable")[:_MOST]
    maps = filters[strongest].reshape(-1, *top.filter_shape)
    for layer in reversed(layers[:-1]):
        maps = ops.convert_to_numpy(layer.placed_filters(np.maximum(maps, 0)))
    return maps
