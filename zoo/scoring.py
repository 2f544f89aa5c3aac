"""How good a classifier's answers are, how sure that figure is, and what it could hide."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from zoo.phrases import some

# In standard errors: a two-sided 95%, and a one-sided 99%.
_INTERVAL, BETTER_THAN_GUESSING = 1.959964, 2.326


def accuracy(probabilities: np.ndarray, labels: np.ndarray, top: int = 1) -> float:
    """The share of labels among the `top` likeliest classes. Ties go to the first class."""
    own = probabilities[np.arange(len(labels)), labels, None]
    earlier = np.arange(probabilities.shape[1]) < labels[:, None]
    ahead = ~(probabilities <= own) | ((probabilities == own) & earlier)
    return float(np.mean(ahead.sum(1) < top))


def interval(share: float, count: int) -> tuple[float, float]:
    """Wilson's 95% interval for a share of `count` independent trials."""
    weight = _INTERVAL**2 / count
    spread = math.sqrt(weight * share * (1 - share) + weight**2 / 4)
    low, high = ((share + weight / 2 + side * spread) / (1 + weight) for side in (-1, 1))
    return max(low, 0.0), min(high, 1.0)


def scores(
    guesses: np.ndarray, labels: np.ndarray, class_names: Sequence[str], distinct: int
) -> dict[str, Any]:
    """Score a classifier's guesses.

    Args:
        guesses: The index of the class that it gave each test picture.
        labels: That of the true one.
        class_names: By index.
        distinct: How many of the pictures are not copies of others, and so count as evidence.

    Returns:
        `accuracy` with its 95% `accuracy_interval`; `balanced_accuracy`, the mean of the classes'
        recalls; `unlearned_classes`, whose recall is below that of a uniform guess; and
        `no_better_than_guessing`, unless the balanced accuracy is clearly above what the same
        guesses would get if they were shuffled.
    """
    sizes, right, given = (
        np.bincount(each, minlength=len(class_names))
        for each in (labels, labels[guesses == labels], guesses)
    )
    tested = np.flatnonzero(sizes)
    recalls, rates = right[tested] / sizes[tested], given[tested] / len(labels)
    deviation = math.sqrt(np.sum(rates * (1 - rates) / sizes[tested]) * len(labels) / distinct)
    share = float(np.mean(guesses == labels))
    return {
        "accuracy": share,
        "accuracy_interval": list(interval(share, distinct)),
        "balanced_accuracy": float(recalls.mean()),
        "unlearned_classes": [class_names[n] for n in tested[recalls < 1 / max(len(tested), 2)]],
        "no_better_than_guessing": bool(
            np.sum(recalls - rates) <= BETTER_THAN_GUESSING * deviation
        ),
    }


def failures(found: Mapping[str, Any], subject: str) -> list[str]:
    """Plain sentences on what went wrong, from the result of `scores`."""
    sentences = []
    if found.get("no_better_than_guessing"):
        sentences.append(f"{subject} is no better than guessing, as far as the test pictures show.")
    if unlearned := found.get("unlearned_classes"):
        kind = "the class" if len(unlearned) == 1 else f"{len(unlearned):,} classes:"
        sentences.append(f"{subject} has not learned {kind} {some(unlearned, most=20)}.")
    return sentences
