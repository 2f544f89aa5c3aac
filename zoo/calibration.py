"""Making a head's probabilities mean what they say, and measuring whether they do."""

import dataclasses
import math
from collections.abc import Iterable

import numpy as np
from keras import ops
from scipy import optimize, special

from zoo.types import Tensor

BINS = 10
EXIT = "exit "
"""Begins the key of a head's calibration for the pictures that early exit brings to it."""
_MOST_LOGITS = 10**7
# Before any picture is seen: the deviations of the scale's logarithm, and of each label's shift.
_SCALE_PRIOR, _SHIFT_PRIOR = 1.0, 1.0


@dataclasses.dataclass(frozen=True)
class Calibration:
    """Multiplies logits by `scale`, the inverse of a temperature, and adds `shift`."""

    scale: float = 1.0
    shift: tuple[float, ...] = ()

    def __call__(self, logits: Tensor) -> Tensor:
        """Return the calibrated logits, in float32."""
        scaled = ops.cast(logits, "float32") * self.scale
        return scaled + ops.array(self.shift, "float32") if self.shift else scaled


def key_of(heads: Iterable[int]) -> str:
    """Return the name under which a stack keeps the calibration of a head, or of several's vote."""
    return ",".join(map(str, heads))


def fit(logits: np.ndarray, truth: np.ndarray, weights: np.ndarray | None = None) -> Calibration:
    """Return the calibration under which held-out pictures are likeliest.

    Classes get a temperature, which changes no answer (Guo et al., 2017). Labels get a shift each
    as well. A prior keeps a few pictures from moving either far, and as in Platt's method, a head
    that made no mistake on N pictures is taken to make one in N + 2.

    Args:
        logits: (N, K), of pictures that the head has not trained on.
        truth: Their classes' indices (N,), or their labels (N, K).
        weights: How much each picture counts (N,). With them, classes get a shift each too.
    """
    some = slice(None, None, math.ceil(logits.size / _MOST_LOGITS))
    logits, truth = logits[some].astype(float), truth[some]
    (count, width), several = logits.shape, truth.ndim > 1
    doubt, shifted = 1 / (count + 2), several or weights is not None
    counts = np.ones((count, 1)) if weights is None else weights[some, None]
    if several:
        targets = np.where(truth > 0.5, 1 - doubt, doubt)
    else:
        # The doubt goes to the strongest rival. On all classes, it would cool a head of many.
        rivals = np.where(np.arange(width) == truth[:, None], -np.inf, logits).argmax(1)
        targets = np.zeros_like(logits)
        targets[np.arange(count), rivals] = doubt
        targets[np.arange(count), truth] += 1 - doubt

    def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        scaled, shift = logits * np.exp(parameters[0]), parameters[1:]
        moved = scaled + shift if shifted else scaled
        totals = np.logaddexp(0, moved) if several else special.logsumexp(moved, 1, keepdims=True)
        errors = (np.exp(moved - totals) - targets) * counts
        priors = parameters / np.square([_SCALE_PRIOR, *[_SHIFT_PRIOR] * len(shift)])
        gradient = np.append(np.sum(errors * scaled), errors.sum(0)[: len(shift)]) + priors
        total = np.sum(totals * counts) - np.sum(targets * moved * counts)
        return total + priors @ parameters / 2, gradient

    start = np.zeros(1 + width * shifted)
    found = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", bounds=[(-9, 9)]).x
    # Rounded, so that they do not depend on how a processor adds.
    return Calibration(float(f"{np.exp(found[0]):.4g}"), tuple(found[1:].round(3).tolist()))


def reliability(confidences: np.ndarray, right: np.ndarray) -> list[dict[str, float]]:
    """Return, for each tenth of the confidences that has any answers, how often those are right."""
    bins = np.minimum(confidences * BINS, BINS - 1).astype(int)
    return [
        {
            "confidence": float(confidences[bins == each].mean()),
            "accuracy": float(right[bins == each].mean()),
            "answers": int(np.sum(bins == each)),
        }
        for each in np.unique(bins)
    ]


def expected_error(confidences: np.ndarray, right: np.ndarray) -> float:
    """Return the expected calibration error: the mean gap between confidence and accuracy."""
    rows = reliability(confidences, right)
    return sum(r["answers"] * abs(r["confidence"] - r["accuracy"]) for r in rows) / len(right)
