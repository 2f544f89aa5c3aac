"""What a stack's arithmetic costs for one picture. A multiply-add is two FLOPs."""

import math

import numpy as np

from zoo.layers.refinements import multiply_adds
from zoo.stack import Stack

# A batch's largest maps have about this many numbers, so that they stay near the processor.
_BATCH_NUMBERS, _LARGEST_BATCH = 2**22, 256


def by_layer(stack: Stack) -> tuple[np.ndarray, np.ndarray]:
    """The multiply-adds of the blocks and of the heads, indexed by layer. Layer 0 has none."""
    shapes = [stack.output_shapes(layer) for layer in range(stack.depth + 1)]
    blocks = map(multiply_adds, stack.blocks, shapes[:-1], strict=True)
    pairs = zip(stack.heads, shapes[1:], strict=True)
    heads = (0 if head is None else multiply_adds(head, shape) for head, shape in pairs)
    return np.array([0, *blocks]), np.array([0, *heads])


def batch_size_for(stack: Stack) -> int:
    """How many pictures to run at once, which is fewer for larger maps."""
    largest = max(math.prod(stack.map_shape(layer)[1:]) for layer in range(stack.depth + 1))
    return min(math.ceil(_BATCH_NUMBERS / largest), _LARGEST_BATCH)
