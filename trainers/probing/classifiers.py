"""The three probes. Each picks its one setting on validation pictures, if there are any."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC

# Up to here, one matrix product gives the whole kernel (3.2 GB) many times faster than libsvm.
_LARGEST_STORED_KERNEL = 20_000
_CHUNK = 2048


class Examples(NamedTuple):
    features: np.ndarray
    labels: np.ndarray


Score = Callable[[Any, Examples], float]


def scaled(train: Examples, *others: Examples | None) -> list[Any]:
    """Centre all by the training mean, and scale them to a mean square length of 1."""
    mean = train.features.mean(0)
    scale = float(np.sqrt(train.features.var(0).sum())) or 1.0
    return [e and Examples((e.features - mean) / scale, e.labels) for e in (train, *others)]


def linear(train: Examples, validation: Examples | None, test: Examples) -> float:
    def fit(c: float) -> Any:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return LogisticRegression(C=c, max_iter=300).fit(*train)

    return _tuned(fit, (10, 1, 100), _score, validation, test)


def nearest_neighbour(train: Examples, validation: Examples | None, test: Examples) -> float:
    return _score(KNeighborsClassifier(1, algorithm="brute").fit(*train), test)


def svm(train: Examples, validation: Examples | None, test: Examples) -> float:
    """With the kernel exp(-|x - y|^2), on features that are `scaled`."""
    costs = (10, 1, 100)
    if len(train.labels) > _LARGEST_STORED_KERNEL:
        return _tuned(lambda c: SVC(C=c, gamma=1).fit(*train), costs, _score, validation, test)

    def kernel(features: np.ndarray) -> np.ndarray:
        return rbf_kernel(features, train.features, gamma=1).astype(np.float64)

    def score(model: Any, examples: Examples) -> float:
        starts = range(0, len(examples.labels), _CHUNK)
        guesses = [model.predict(kernel(examples.features[i : i + _CHUNK])) for i in starts]
        return float(np.mean(np.concatenate(guesses) == examples.labels))

    gram = kernel(train.features)
    return _tuned(
        lambda c: SVC(C=c, kernel="precomputed").fit(gram, train.labels),
        costs,
        score,
        validation,
        test,
    )


def _score(model: Any, examples: Examples) -> float:
    return float(model.score(*examples))


def _tuned(
    fit: Callable[[float], Any],
    settings: Sequence[float],
    score: Score,
    validation: Examples | None,
    test: Examples,
) -> float:
    """The test score of the setting that validates best; without validation, of the first."""
    if validation is None:
        return score(fit(settings[0]), test)
    return score(max(map(fit, settings), key=lambda model: score(model, validation)), test)


PROBES = {"linear": linear, "nearest_neighbour": nearest_neighbour, "svm": svm}
