"""Putting as much of a network in int8 as its accuracy allows."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from export.portable import sensitivity
from export.portable.formats import Format, Operation, in_int8
from export.portable.graph import Arrays, Graph, batches, in_batches, rows

FEWEST_PICTURES = 16
_BATCH, _RANKED_PICTURES = 8, 4
# A product with fewer weights saves no time, and there are too few to average its rounding out.
_LEAST_WEIGHTS = 256


class Quantized(NamedTuple):
    """A file, with how many of its products are in int8 and how many it has."""

    file: bytes
    narrow: int
    products: int


def halves(inputs: Arrays) -> tuple[Arrays, Arrays]:
    """Divide pictures into those that set the ranges, and those that judge the result."""
    return rows(inputs, slice(0, None, 2)), rows(inputs, slice(1, None, 2))


def quantized(
    kind: Format,
    graph: Graph,
    file: bytes,
    inputs: Arrays,
    damage: Callable[[Arrays], dict[str, float]],
) -> Quantized:
    """Return a file in int8, but for the products that have to stay in float32.

    The products that are expected to do the most harm return to float32 until the measured damage
    is within its limit. If none can stay, the result is the float32 file.

    Args:
        kind: The file's format.
        graph: What the file was converted from.
        file: In float32.
        inputs: At least `FEWEST_PICTURES` that are like those to come.
        damage: From the outputs for the second of their `halves`, to each one's error as a
            multiple of its limit.
    """
    calibrating, judging = halves(inputs)
    operations = kind.operations(file)
    products = [each for each in operations if each.kind != "link"]
    chosen = [each for each in products if each.weights >= _LEAST_WEIGHTS]
    quantize = kind.quantizer(file, batches(calibrating, _BATCH)) if chosen else None
    harms = functools.cache(
        functools.partial(_harms, graph, rows(calibrating, slice(_RANKED_PICTURES)), products)
    )
    while chosen and quantize:
        trial = quantize(in_int8(operations, {each.output for each in chosen}))
        found = damage(in_batches(kind.runner(trial), judging, _BATCH))
        worst = max(found, key=found.__getitem__)
        if found[worst] <= 1:
            return Quantized(trial, len(chosen), len(products))
        chosen = _least_harmful(chosen, harms(worst), share=0.9 / found[worst])
    return Quantized(file, 0, len(products))


def _harms(
    graph: Graph, inputs: Arrays, products: Sequence[Operation], output: str
) -> dict[str, float]:
    """Each product's part in an output's damage. One that cannot be found is average."""
    try:
        by_name = sensitivity.by_product(graph, inputs, output)
    except LookupError:  # Some operation has no gradient.
        by_name = {}
    usual = float(np.mean(list(by_name.values()) or [1]))
    found = [next((by_name[n] for n in each.sources if n in by_name), usual) for each in products]
    return {each.output: harm for each, harm in zip(products, found, strict=True)}


def _least_harmful(
    products: Sequence[Operation], harms: dict[str, float], share: float
) -> list[Operation]:
    """Those that do this share of the harm. They are only estimates, so at least half stay."""
    ranked = sorted(products, key=lambda each: harms[each.output])
    totals = np.cumsum([harms[each.output] for each in ranked])
    within = int(np.sum(totals[:-1] <= share * totals[-1]))
    return ranked[: max(within, len(ranked) // 2)]
