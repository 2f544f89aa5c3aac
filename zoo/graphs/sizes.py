"""A graph's shapes, arithmetic and memory for one example, with its open lengths filled in."""

import functools
import itertools
from collections.abc import Iterable
from typing import Any

import keras
import numpy as np

from zoo.graphs import measuring, nodes
from zoo.graphs.nodes import Node, Symbol
from zoo.types import Shape

# What an open length, such as a picture's side, is taken to be.
_NOMINAL_LENGTH = 256
# The backward pass holds about this many gradients of its largest tensor at once.
_TEMPORARIES = 3


class Sizes:
    """Measures a graph, given its inputs and its calls in order.

    Attributes:
        multiply_adds: For each call, the multiply-adds of its products.
    """

    def __init__(self, inputs: list[Symbol], calls: list[Node]) -> None:
        try:
            # Lengths that differ show which input each tensor takes its own from.
            self._measure(inputs, calls, itertools.count(_NOMINAL_LENGTH, _NOMINAL_LENGTH // 4))
        except ValueError:  # The model needs its inputs to have one length.
            self._measure(inputs, calls, itertools.repeat(_NOMINAL_LENGTH))
        self._largest = [max(self.bytes([each]) for each in call.outputs) for call in calls]

    def _measure(self, inputs: list[Symbol], calls: list[Node], lengths: Iterable[int]) -> None:
        self._sized: dict[int, Symbol] = {}
        for tensor, length in zip(inputs, lengths, strict=False):
            shape = (tensor.shape[0] or 1, *(side or length for side in tensor.shape[1:]))
            self._sized[id(tensor)] = keras.KerasTensor(shape, tensor.dtype)
        costs: list[measuring.Cost] = []

        def measure(operation: Any, *args: Any, **kwargs: Any) -> Any:
            costs.append(measuring.cost_of(operation, *args, **kwargs))
            return operation.compute_output_spec(*args, **kwargs)

        nodes.replay(calls, self._sized, lambda operation: functools.partial(measure, operation))
        self.multiply_adds = [cost.multiply_adds for cost in costs]
        self._kept = [float(cost.kept_bytes) for cost in costs]

    def shape(self, tensor: Symbol) -> Shape:
        """The shape of one of the graph's tensors."""
        return self._sized[id(tensor)].shape

    def bytes(self, tensors: Iterable[Symbol]) -> int:
        """The size of these tensors of the graph together."""
        return sum(measuring.size_of(self._sized[id(tensor)]) for tensor in tensors)

    def memory(self, places: list[int]) -> np.ndarray:
        """At [i, j], the bytes needed to train the calls from index `places[i]` to `places[j]`.

        The places rise from 0 to the number of calls. What the calls take in is not counted.
        """
        stored = np.cumsum([0, *self._kept])[places]
        # Column j has the largest tensor made between place j - 1 and place j.
        peaks = np.tile([0, *np.maximum.reduceat(self._largest, places[:-1])], (len(places), 1))
        temporaries = _TEMPORARIES * np.maximum.accumulate(np.triu(peaks, 1), axis=1)
        return stored - stored[:, None] + temporaries
