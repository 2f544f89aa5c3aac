"""Choosing where a stack may answer early: which heads are asked, and how sure each must be."""

from collections.abc import Mapping

import numpy as np

from zoo import calibration, costs
from zoo.stack import Stack
from zoo.tasks import Choice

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
    sure = _sureness(stack, predictions)
    right = np.zeros((stack.depth + 1, len(labels)), int)
    for layer, each in predictions.items():
        right[layer] = _choice(stack).right(labels, each)
    blocks, heads = costs.by_layer(stack)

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
        return _arithmetic(blocks, heads, _exits(sure, thresholds, stack.depth), thresholds)

    chosen: dict[int, float] = {}
    while others := sure.keys() - {*chosen, stack.depth}:
        best = min((lowest_safe(sorted([*chosen, layer])) for layer in sorted(others)), key=cost)
        if cost(best) > _WORTHWHILE * cost(chosen):
            break
        chosen = best
    return chosen


def calibrated(stack: Stack, predictions: Predictions, truth: np.ndarray) -> Stack:
    """The stack, with each later exit calibrated on the pictures that leave by it.

    Those are the ones that a lower head was unsure of, so a head is too sure of them.
    """
    exits = _exits(_sureness(stack, predictions), stack.exit_thresholds, stack.depth)
    found = dict(stack.calibrations)
    for layer in sorted({*stack.exit_thresholds, stack.depth})[1:]:
        if (rows := exits == layer).any():
            logits = np.asarray(stack.task.logits(predictions[layer][rows]))
            found[f"{calibration.EXIT}{layer}"] = calibration.fit(logits, truth[rows])
    return stack.replaced(calibrations=found)


def outcome(stack: Stack, predictions: Predictions) -> tuple[np.ndarray, np.ndarray, float]:
    """Under the stack's thresholds: the answers, their layers, and the share of the arithmetic."""
    sure = _sureness(stack, predictions)
    exits = _exits(sure, stack.exit_thresholds, stack.depth)
    answers = predictions[stack.depth].copy()
    for layer in np.unique(exits):
        own = predictions[layer][exits == layer]
        answers[exits == layer] = stack.recalibrated(own, f"{calibration.EXIT}{layer}")
    return answers, exits, _arithmetic(*costs.by_layer(stack), exits, stack.exit_thresholds)


def _choice(stack: Stack) -> Choice:
    assert isinstance(stack.task, Choice), "Quantities have no probabilities to be sure of."
    return stack.task


def _sureness(stack: Stack, predictions: Predictions) -> dict[int, np.ndarray]:
    return {n: np.asarray(_choice(stack).sureness(each)) for n, each in predictions.items()}


def _exits(sure: Predictions, thresholds: Mapping[int, float], depth: int) -> np.ndarray:
    exits = np.full(len(sure[depth]), depth)
    for layer in sorted(thresholds, reverse=True):
        exits[sure[layer] >= thresholds[layer]] = layer
    return exits


def _arithmetic(
    blocks: np.ndarray, heads: np.ndarray, exits: np.ndarray, thresholds: Mapping[int, float]
) -> float:
    """The mean cost of pictures that leave at `exits`, as a share of the last layer's."""
    asked = np.isin(np.arange(len(heads)), [*thresholds, len(heads) - 1])
    return float(np.cumsum(blocks + asked * heads)[exits].mean() / (blocks.sum() + heads[-1]))
