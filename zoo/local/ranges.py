"""Which activation a layer ends in, as the range of its outputs shows."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from zoo.graphs import measuring
from zoo.graphs.nodes import Symbol
from zoo.types import Shape

# With this many sets of random weights, a linear output is all but sure to leave any range.
_TRIALS = 16


def is_float(tensor: Symbol) -> bool:
    """Whether a tensor holds real numbers, and not indices, a mask or text."""
    return "float" in tensor.dtype


def activations(
    function: Callable[[list[Any]], Any],
    inputs: Sequence[tuple[Symbol, Shape]],
    weights: Sequence[keras.Variable],
) -> list[str | None]:
    """Return for each output the name of the activation whose range it fills, or None.

    Args:
        function: Takes a list of tensors. It is given random ones, and random weights.
        inputs: For each of those tensors, one with its type, and its shape.
        weights: The function's weights, which are left as they are.
    """
    rng = np.random.default_rng(0)
    learned = [each for each in weights if each.trainable or measuring.is_kernel(each)]

    def sample() -> list[np.ndarray]:
        given = [
            ops.cast(rng.normal(size=shape) if is_float(each) else np.ones(shape), each.dtype)
            for each, shape in inputs
        ]
        drawn = [(w, rng.normal(size=w.shape) / np.prod(w.shape[:-1]) ** 0.5) for w in learned]
        with keras.StatelessScope(drawn):
            outputs = keras.tree.flatten(function(given))
        return [ops.convert_to_numpy(ops.cast(each, "float32")) for each in outputs]

    by_output = zip(*(sample() for _ in range(_TRIALS)), strict=True)
    return [_by_range(np.stack(samples)) for samples in by_output]


def _by_range(samples: np.ndarray) -> str | None:
    if samples.max() <= 0 and np.allclose(np.exp(samples).sum(-1), 1, atol=0.02):
        return "log_softmax"
    if samples.min() < 0:
        return None
    if np.allclose(samples.sum(-1), 1, atol=0.02):
        return "softmax"
    return "sigmoid" if samples.max() <= 1 else "softplus"
