"""Where to cut a graph, so that its parts need equal memory and little crosses between them."""

from typing import Any

import numpy as np

from zoo.errors import InputError
from zoo.graphs import measuring
from zoo.graphs.nodes import Node, Symbol
from zoo.graphs.sizes import Sizes

# The largest part may need this much more memory than it has to, if the cuts are then narrower.
_SLACK = 1.15
# A part with less than this share of the largest one's memory is hardly worth its cut.
_TRIVIAL = 0.25


def balanced(
    sizes: Sizes, calls: list[Node], crossings: list[list[Symbol]], parts: Any
) -> list[int]:
    """The places of the cuts: for each, the index of the first call after it.

    Args:
        sizes: The graph's tensors and costs.
        calls: Its calls, in order.
        crossings: For the place before each call, the tensors that a cut there would cross.
        parts: The number of parts.
    """
    if not isinstance(parts, int | np.integer) or parts < 1:
        raise InputError(f"`parts` must be a whole number of at least 1; got {parts!r}.")
    if parts == 1:
        return []
    parts = int(parts)
    places = [0, *_candidates(sizes, calls, crossings), len(calls)]
    widths = [sizes.bytes(crossings[place]) for place in places[:-1]]
    memory = np.append(widths, 0)[:, None] + sizes.memory(places)
    weighted = np.cumsum([0, *map(has_kernel, calls)])[places]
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


def by_arithmetic(
    sizes: Sizes, calls: list[Node], crossings: list[list[Symbol]], parts: int
) -> list[int]:
    """The places of up to `parts` - 1 cuts that one tensor crosses, and that share the work evenly.

    The other arguments are those of `balanced`.
    """
    done = np.cumsum([0, *sizes.multiply_adds])
    places = [
        place
        for place in _candidates(sizes, calls, crossings)
        if len(crossings[place]) == 1 and 0 < done[place] < done[-1]
    ]
    goals = done[-1] * np.arange(1, parts) / parts if places else []
    nearest = {min(reversed(places), key=lambda place: abs(done[place] - goal)) for goal in goals}
    return sorted(nearest)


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


def _candidates(sizes: Sizes, calls: list[Node], crossings: list[list[Symbol]]) -> list[int]:
    """The places where all that crosses has a batch axis, and a layer's work is finished.

    A normalisation, an activation or a pooling belongs with the layer that it follows.
    """

    def only_finishes(place: int) -> bool:
        grows = sizes.bytes(crossings[place + 1]) > sizes.bytes(crossings[place])
        return not (grows or has_kernel(calls[place]))

    batch = crossings[0][0].shape[:1]
    return [
        place
        for place in range(1, len(calls))
        if all(tensor.shape[:1] == batch for tensor in crossings[place])
        and (has_kernel(calls[place]) or (place + 1 < len(calls) and not only_finishes(place)))
    ]


def has_kernel(call: Node) -> bool:
    """Whether a call is to a layer that has a matrix or a filter."""
    return any(map(measuring.is_kernel, getattr(call.operation, "weights", ())))
