"""What a layer's arithmetic costs for one picture. A multiply-add is two FLOPs."""

import math

import keras
import numpy as np

from zoo.layers import DCGAN, AuxiliaryHead, ConvRBM, GreedyBlock, ResidualUnit
from zoo.stack import Stack
from zoo.types import Shape


def by_layer(stack: Stack) -> tuple[np.ndarray, np.ndarray]:
    """The multiply-adds of the blocks and of the heads, indexed by layer. Layer 0 has none."""
    shapes = [stack.map_shape(layer) for layer in range(stack.depth + 1)]
    blocks = [0, *map(multiply_adds, stack.blocks, shapes)]
    heads = [0, *map(multiply_adds, stack.heads, shapes[1:])]
    return np.array(blocks), np.array(heads)


def multiply_adds(layer: keras.Layer | None, shape: Shape) -> int:
    """Of the kernels of a block or head, on maps of this shape."""
    if layer is None:
        return 0
    if isinstance(layer, AuxiliaryHead):
        total, shape = 0, (None, *layer.shrunk(shape), shape[-1])
        for block in layer.blocks:
            total, shape = total + multiply_adds(block, shape), block.compute_output_shape(shape)
        return total + sum(map(_kernel_size, layer.dense))
    if isinstance(layer, DCGAN):
        convs = enumerate(layer.discriminator.layers[:-2:2], 1)
        return sum(_cells(shape, 2**n) * _kernel_size(conv) for n, conv in convs)
    cells = 1
    if isinstance(layer, GreedyBlock) and layer.downsample == "max_after":
        cells = _cells(shape, lost=layer.kernel_size - 1 if layer.padding == "valid" else 0)
    elif isinstance(layer, GreedyBlock | ResidualUnit):
        cells = _cells(layer.compute_output_shape(shape))
    elif isinstance(layer, ConvRBM):
        cells = _cells(shape, lost=layer.kernel_size - 1 if layer.padding == "valid" else 0)
    return cells * _kernel_size(layer)


def _cells(shape: Shape, stride: int = 1, lost: int = 0) -> int:
    return math.prod(math.ceil((side - lost) / stride) for side in shape[1:3])


def _kernel_size(layer: keras.Layer) -> int:
    return sum(math.prod(weight.shape) for weight in layer.weights if weight.name == "kernel")
