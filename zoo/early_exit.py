"""Choosing where a stack may answer early: which heads are asked, and how sure each must be."""

from collections.abc import Mapping

import numpy as np

from zoo.costs import multiply_adds
from zoo.stack import Stack

Predictions = Mapping[int, np.ndarray]
"""Each head's probabilities (N, classes), by its layer."""

_CANDIDATES = 100
# In standard errors: a one-sided 95%.
_MARGIN = 1.64
# Less than this saving in arithmetic is lost again in sorting the pictures.
_WORTHWHILE = 0.97


def fit_thresholds(
    stack: Stack, predictions: Predictions, labels: np.ndarray, tolerance: float = 0.005
) -> dict[int, float]:
    """The thresholds that save the most arithmetic, and lose at most `tolerance` of accuracy.

    The loss is counted with a margin for chance, so few pictures give cautious thresholds,
    or none. A head costs arithmetic too, so those that do not pay for themselves are left out.
    The others share one threshold, which leaves little to overfit.
    """
    sure = {layer: each.max(1) for layer, each in predictions.items()}
    right = np.zeros((stack.depth + 1, len(labels)), int)
    for layer, each in predictions.items():
        right[layer] = each.argmax(1) == labels
    costs = _Costs(stack)

    def lowest_safe(layers: list[int]) -> dict[int, float]:
        safe: dict[int, float] = {}
        pooled = np.concatenate([sure[layer] for layer in layers])
        for level in np.quantile(pooled, np.linspace(1, 0, _CANDIDATES)):
            thresholds = dict.fromkeys(layers, float(level))
            exits = _exits(sure, thresholds, stack.depth)
            change = right[exits, np.arange(len(labels))] - right[-1]
            if _MARGIN * np.sqrt(np.abs(change).sum() + 1) - change.sum() > tolerance * len(labels):
                break
            safe = thresholds
        return safe

    def cost(thresholds: dict[int, float]) -> float:
        return costs.mean(_exits(sure, thresholds, stack.depth), thresholds)

    chosen: dict[int, float] = {}
    while others := sure.keys() - {*chosen, stack.depth}:
        best = min((lowest_safe(sorted([*chosen, layer])) for layer in sorted(others)), key=cost)
        if cost(best) > _WORTHWHILE * cost(chosen):
            break
        chosen = best
    return chosen


def outcome(stack: Stack, predictions: Predictions) -> tuple[np.ndarray, np.ndarray, float]:
    """Under the stack's thresholds: the answers, their layers, and the share of the arithmetic."""
    sure, costs = {layer: each.max(1) for layer, each in predictions.items()}, _Costs(stack)
    exits = _exits(sure, stack.exit_thresholds, stack.depth)
    answers = predictions[stack.depth].copy()
    for layer in stack.exit_thresholds:
        answers[exits == layer] = predictions[layer][exits == layer]
    return answers, exits, costs.mean(exits, stack.exit_thresholds) / costs.whole


def _exits(sure: Predictions, thresholds: Mapping[int, float], depth: int) -> np.ndarray:
    exits = np.full(len(sure[depth]), depth)
    for layer in sorted(thresholds, reverse=True):
        exits[sure[layer] >= thresholds[layer]] = layer
    return exits


class _Costs:
    def __init__(self, stack: Stack) -> None:
        shapes = [stack.map_shape(layer) for layer in range(stack.depth + 1)]
        self.blocks = np.array([0, *map(multiply_adds, stack.blocks, shapes)])
        self.heads = np.array([0, *map(multiply_adds, stack.heads, shapes[1:])])
        self.whole = float(self.blocks.sum() + self.heads[-1])

    def mean(self, exits: np.ndarray, thresholds: Mapping[int, float]) -> float:
        asked = np.isin(np.arange(len(self.heads)), [*thresholds, len(self.heads) - 1])
        return float(np.cumsum(self.blocks + asked * self.heads)[exits].mean())
