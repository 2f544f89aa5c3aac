"""The three probes. Each gives its guesses for the test pictures.

Each picks its one setting on validation pictures, if there are any.
"""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

from trainers.probing.svm import GaussianSVM


class Examples(NamedTuple):
    features: np.ndarray
    labels: np.ndarray


def scaled(train: Examples, *others: Examples | None) -> list[Any]:
    """Centre all by the training mean, and scale them to a mean square length of 1."""
    mean = train.features.mean(0)
    scale = float(np.sqrt(train.features.var(0).sum())) or 1.0
    return [e and Examples((e.features - mean) / scale, e.labels) for e in (train, *others)]


def linear(train: Examples, validation: Examples | None, test: Examples) -> np.ndarray:
    def fit(c: float) -> Any:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return LogisticRegression(alpha=1 / c, max_iter=300).fit(*train)

    return _tuned(fit, (10, 1, 100), validation, test)


def nearest_neighbour(train: Examples, validation: Examples | None, test: Examples) -> np.ndarray:
    return KNeighborsClassifier(1, algorithm="brute").fit(*train).predict(test.features)


def svm(train: Examples, validation: Examples | None, test: Examples) -> np.ndarray:
    return _tuned(lambda c: GaussianSVM(c).fit(*train), (10, 1, 100), validation, test)


def _tuned(
    fit: Callable[[float], Any], costs: Sequence[float], validation: Examples | None, test: Examples
) -> np.ndarray:
    """The guesses at the cost that validates best; without validation, of the first."""
    if validation is None:
        return fit(costs[0]).predict(test.features)
    return max(map(fit, costs), key=lambda model: _score(model, validation)).predict(test.features)


def _score(model: Any, examples: Examples) -> float:
    return float(np.mean(model.predict(examples.features) == examples.labels))


PROBES = {"linear": linear, "nearest_neighbour": nearest_neighbour, "svm": svm}
