"""scikit-learn's SVM on a kernel that is computed by matrix products, many times faster."""

import itertools

import numpy as np
from sklearn.svm import SVC

from zoo import InputError

# The most examples whose kernel is held at once. libsvm's float64 makes 3.2 and 7.2 GB of them.
_LARGEST_KERNEL = 20_000
_LARGEST_PAIR = 30_000
_CHUNK = 2048


def gaussian_kernel(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """exp(-|x - y|^2) for every pair."""
    kernel = rows @ columns.T
    kernel *= 2
    kernel -= np.einsum("ij,ij->i", rows, rows)[:, None]
    kernel -= np.einsum("ij,ij->i", columns, columns)
    return np.exp(kernel, out=kernel)


class GaussianSVM:
    """Predicts as `SVC(C=cost, gamma=1)` does.

    libsvm trains one machine for each pair of classes and lets them vote. Where the whole kernel
    would not fit in memory, this does the same with one pair's kernel at a time.
    """

    def __init__(self, cost: float) -> None:
        self.cost = cost

    def fit(self, features: np.ndarray, labels: np.ndarray) -> "GaussianSVM":
        self.classes, indices = np.unique(labels, return_inverse=True)
        groups = [np.arange(len(labels))]
        if len(labels) > _LARGEST_KERNEL:
            pairs = itertools.combinations(range(len(self.classes)), 2)
            groups = [np.flatnonzero(np.isin(indices, pair)) for pair in pairs]
        self.machines = [self._machine(features, indices, group) for group in groups]
        self.features = features
        return self

    def _machine(
        self, features: np.ndarray, labels: np.ndarray, group: np.ndarray
    ) -> tuple[SVC, np.ndarray]:
        """A trained SVC, and the rows of its support vectors."""
        own = features[group]
        if len(group) > _LARGEST_PAIR:
            raise InputError(
                f"Two classes have {len(group):,} pictures, and an SVM takes {_LARGEST_PAIR:,} "
                "at most. Lower --labels."
            )
        machine = SVC(C=self.cost, kernel="precomputed").fit(
            gaussian_kernel(own, own), labels[group]
        )
        return machine, group[machine.support_]

    def predict(self, features: np.ndarray) -> np.ndarray:
        votes = np.zeros((len(features), len(self.classes)), int)
        for machine, support in self.machines:
            vectors = self.features[support]
            for start in range(0, len(features), _CHUNK):
                chunk = features[start : start + _CHUNK]
                # Only the support vectors' columns are ever read.
                kernel = np.zeros((len(chunk), machine.shape_fit_[0]))
                kernel[:, machine.support_] = gaussian_kernel(chunk, vectors)
                votes[start + np.arange(len(chunk)), machine.predict(kernel)] += 1
        return self.classes[votes.argmax(1)]
