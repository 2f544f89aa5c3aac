"""From a user's pictures, however many, to NumPy results."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from keras import ops

from zoo.compiling import compiled
from zoo.errors import InputError
from zoo.layers import Preprocessing
from zoo.pictures.view import View
from zoo.types import Tensor

Pictures = np.ndarray | Sequence[np.ndarray]

# Tracing a graph costs about as much as it saves on this many batches.
_WORTH_A_GRAPH = 4


def batched(
    preprocessing: Preprocessing, function: Callable[[Tensor], Tensor], images: Pictures, size: int
) -> np.ndarray:
    """`function` of the preprocessed pictures, `size` at a time."""
    view = preprocessing.view
    if not len(images):
        blank = preprocessing.normalize(np.zeros((1, *view.shape), np.uint8))
        return ops.convert_to_numpy(function(blank))[:0]

    def run(views: Tensor) -> Tensor:
        return function(preprocessing.normalize(views))

    network = compiled(run) if len(images) > _WORTH_A_GRAPH * size else run
    results = []
    for start in range(0, len(images), size):
        chunk = images[start : start + size]
        parts = [np.asarray(x)[None] for x in chunk] if isinstance(chunk, Sequence) else [chunk]
        views = ops.concatenate([views_of(view, part) for part in parts])
        results.append(ops.convert_to_numpy(network(views)))
    return np.concatenate(results)


def views_of(view: View, images: Any) -> Tensor:
    """The views of a user's array of pictures, once its shape and values are found to be right."""
    images = np.asarray(images)
    if images.dtype.kind not in "buif" or images.ndim != 4 or images.shape[-1] not in (1, 3):
        raise InputError(
            f"Expected pictures of shape (N, H, W, 1 or 3); got {images.dtype} of shape "
            f"{images.shape}."
        )
    images = images.astype(images.dtype.newbyteorder("="), copy=False)
    view.scale.check(images)
    return view.of(images)
