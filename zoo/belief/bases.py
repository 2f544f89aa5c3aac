"""What each filter of a belief network stands for, in pixels."""

import itertools
from collections.abc import Sequence

import numpy as np
from keras import ops

from zoo.layers import RBM
from zoo.layers.boltzmann import BoltzmannLayer
from zoo.layers.conv_rbm import transposed_convolution
from zoo.stack import Stack

_MOST = 100


def belief_layers(stack: Stack) -> list[BoltzmannLayer]:
    """The RBMs at the bottom of a stack, up to any other kind of block."""
    return list(itertools.takewhile(lambda block: isinstance(block, BoltzmannLayer), stack.blocks))


def bases(layers: Sequence[BoltzmannLayer]) -> np.ndarray:
    """The last layer's strongest filters, up to 100, as pictures (N, H, W, C).

    Above the first layer, a filter's positive weights place the filters of the layer below.
    """
    top = layers[-1]
    kernel = ops.convert_to_numpy(top.kernel)
    shape = top.visible_bias.shape if isinstance(top, RBM) else kernel.shape[:-1]
    filters = kernel.reshape(-1, kernel.shape[-1]).T
    strongest = np.argsort(-np.linalg.norm(filters, axis=1), kind="stable")[:_MOST]
    maps = filters[strongest].reshape(-1, *shape)
    for layer in reversed(layers[:-1]):
        maps = np.maximum(maps, 0)
        if isinstance(layer, RBM):
            maps = ops.convert_to_numpy(layer.down(maps))
        else:
            size = layer.pooling.pool_size
            units = maps.repeat(size, axis=1).repeat(size, axis=2)
            maps = ops.convert_to_numpy(transposed_convolution(units, layer.kernel))
    return maps
