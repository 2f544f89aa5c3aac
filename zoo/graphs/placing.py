"""Where to cut a graph, so that its parts need equal memory and little crosses between them."""

import functools
from typing import Any

import keras
import numpy as np

from zoo.errors import InputError
from zoo.graphs import measuring, nodes
from zoo.graphs.nodes import Node, Symbol

# What an open length, such as a picture's side, is taken to be.
_NOMINAL_LENGTH = 256
# The largest part may need this much more memory than it has to, if the cuts are then narrower.
_SLACK = 1.15
# The backward pass holds about this many gradients of its largest tensor at once.
_TEMPORARIES = 3
# A part with less than this share of the largest one's memory is hardly worth its cut.
_TRIVIAL = 0.25


def balanced(
    inputs: list[Symbol], calls: list[Node], crossings: list[list[Symbol]], parts: Any
) -> list[int]:
    """The places of the cuts: for each, the index of the first call after it.

    Args:
        inputs: The graph's inputs.
        calls: Its calls, in order.
        crossings: For the place before each call, the tensors that a cut there would cross.
        parts: The number of parts.
    """
    if not isinstance(parts, int | np.integer) or parts < 1:
        raise InputError(f"`parts` must be a whole number of at least 1; got {parts!r}.")
    if parts == 1:
        return []
    parts = int(parts)
    sized, kept = _measured(inputs, calls)
    places = [0, *_candidates(inputs, calls, crossings, sized), len(calls)]
    widths = [sum(measuring.size_of(sized[id(t)]) for t in crossings[p]) for p in places[:-1]]
    largest = [max(measuring.size_of(sized[id(t)]) for t in call.outputs) for call in calls]
    memory = _memory(places, widths, kept, largest)
    weighted = np.cumsum([0, *map(_has_kernel, calls)])[places]
    memory[weighted <= weighted[:, None]] = np.inf
    least, _ = _cheapest(memory, parts, np.maximum)
    if np.isinf(least):
        raise InputError(
            f"The model cannot be cut into {parts} parts that each have weights. Ask for fewer, "
            "or name the places with `after`."
        )
    # A cut pays for its bytes and for each tensor. Between equals, the squares choose even parts.
    tensors = [len(crossings[place]) for place in places[:-1]]
    prices = np.append(np.divide(widths, max(widths)) + tensors, 0) + 1e-3 * (memory / least) ** 2
    prices += memory < _TRIVIAL * least
    _, chosen = _cheapest(np.where(memory <= _SLACK * least, prices, np.inf), parts, np.add)
    return [places[index] for index in chosen]


def _memory(
    places: list[int], widths: list[int], kept: list[float], largest: list[int]
) -> np.ndarray:
    """The bytes that training a part needs for one example, by its first and its last place."""
    stored = np.cumsum([0, *kept])[places]
    # Column j has the largest tensor made between place j - 1 and place j.
    peaks = np.tile([0, *np.maximum.reduceat(largest, places[:-1])], (len(places), 1))
    temporaries = _TEMPORARIES * np.maximum.accumulate(np.triu(peaks, 1), axis=1)
    return np.append(widths, 0)[:, None] + stored - stored[:, None] + temporaries


def _cheapest(prices: np.ndarray, parts: int, combine: np.ufunc) -> tuple[float, list[int]]:
    """The least price of going from the first place to the last in `parts` steps, and the stops."""
    best, origins = prices[0], []
    for _ in range(min(parts, len(prices)) - 1):
        totals = combine(best[:, None], prices)
        origins.append(totals.argmin(0))
        best = totals.min(0)
    stops = [len(prices) - 1]
    for origin in reversed(origins):
        stops.append(int(origin[stops[-1]]))
    return float(best[-1]), stops[:0:-1]


def _measured(inputs: list[Symbol], calls: list[Node]) -> tuple[dict[int, Symbol], list[float]]:
    """Each tensor for one example, by id, and the bytes that each call keeps for its gradient."""
    sized, kept = {}, []
    for tensor in inputs:
        shape = (tensor.shape[0] or 1, *(side or _NOMINAL_LENGTH for side in tensor.shape[1:]))
        sized[id(tensor)] = keras.KerasTensor(shape, tensor.dtype)

    def measure(operation: Any, *args: Any, **kwargs: Any) -> Any:
        kept.append(float(measuring.cost_of(operation, *args, **kwargs).kept_bytes))
        return operation.compute_output_spec(*args, **kwargs)

    nodes.replay(calls, sized, lambda operation: functools.partial(measure, operation))
    return sized, kept


def _candidates(
    inputs: list[Symbol], calls: list[Node], crossings: list[list[Symbol]], sized: dict[int, Symbol]
) -> list[int]:
    """The places where all that crosses has a batch axis, and a layer's work is finished.

    A normalisation, an activation or a pooling belongs with the layer that it follows.
    """

    def only_finishes(place: int) -> bool:
        before, after = ([sized[id(t)] for t in crossings[n]] for n in (place, place + 1))
        grows = sum(map(measuring.size_of, after)) > sum(map(measuring.size_of, before))
        return not (grows or _has_kernel(calls[place]))

    batch = inputs[0].shape[:1]
    return [
        place
        for place in range(1, len(calls))
        if all(tensor.shape[:1] == batch for tensor in crossings[place])
        and (_has_kernel(calls[place]) or (place + 1 < len(calls) and not only_finishes(place)))
    ]


def _has_kernel(call: Node) -> bool:
    return any(map(measuring.is_kernel, getattr(call.operation, "weights", ())))
