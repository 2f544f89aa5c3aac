"""Removing filters from a stack's top block, so that it really is smaller."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from zoo.layers import AuxiliaryHead, GreedyBlock
from zoo.stack import Stack


def pruned(stack: Stack, kept: Sequence[int]) -> Stack:
    """A stack whose top block has only these filters. Its head reads the others as 0."""
    block, head = stack.blocks[-1], stack.heads[-1]
    assert head is not None
    # A head that normalises the block's own maps has its norm folded first, to be rid of it.
    source: Any = head if head.blocks else head.frozen()
    narrow = GreedyBlock.from_config(block.get_config() | {"filters": len(kept)})
    reader = AuxiliaryHead.from_config(source.get_config())
    result = stack.up_to(stack.depth - 1).extended(narrow, reader)
    narrow.set_weights([w[..., kept] if w.ndim else w for w in block.get_weights()])
    first = (source.blocks or source.dense)[0].kernel
    for new, old in zip(reader.weights, source.weights, strict=True):
        new.assign(_inputs_kept(old, block.filters, kept, new.shape) if old is first else old)
    return result


def _inputs_kept(
    kernel: keras.Variable, filters: int, kept: Sequence[int], shape: Sequence[int]
) -> np.ndarray:
    """However maps are laid out for a kernel, their channels are the last axis of its input."""
    return kernel.numpy().reshape(-1, filters, shape[-1])[:, kept].reshape(shape)
