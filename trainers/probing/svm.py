"""scikit-learn's SVM on a kernel that is computed by matrix products, many times faster."""

import itertools

import numpy as np
from sklearn.svm import SVC

from zoo import InputError

# The most examples whose kernel is held at once. libsvm's float64 makes 3.2 and 7.2 GB of them.
_LARGEST_KERNEL = 20_000
_LARGEST_PAIR = 30_000
_FIRST_EXAMPLES, _CHUNK = 300, 2048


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
    would not fit in memory, this does the same, and computes only what each pair's machine needs.
    """

    def __init__(self, cost: float) -> None:
        self.cost = cost

    def fit(self, features: np.ndarray, labels: np.ndarray) -> "GaussianSVM":
        self.classes, indices = np.unique(labels, return_inverse=True)
        if len(labels) <= _LARGEST_KERNEL:
            self.machines = [self._machine(features, indices)]
        else:
            pairs = itertools.combinations(range(len(self.classes)), 2)
            groups = (np.isin(indices, pair) for pair in pairs)
            self.machines = [self._pair(features[group], indices[group]) for group in groups]
        return self

    def _machine(self, features: np.ndarray, labels: np.ndarray) -> tuple[SVC, np.ndarray]:
        """A trained SVC, and its support vectors."""
        # Given one array twice, NumPy computes half the product and is slow to mirror it.
        kernel = gaussian_kernel(features, features.copy())
        machine = SVC(C=self.cost, kernel="precomputed").fit(kernel, labels)
        return machine, features[machine.support_]

    def _pair(self, features: np.ndarray, labels: np.ndarray) -> tuple[SVC, np.ndarray]:
        """Train on a few examples, and add those inside the margin until all such are in."""
        signs = np.where(labels == labels.max(), 1, -1)
        chosen = np.zeros(len(labels), bool)
        for sign in (1, -1):
            chosen[np.flatnonzero(signs == sign)[:_FIRST_EXAMPLES]] = True
        while chosen.sum() <= _LARGEST_PAIR:
            machine, vectors = self._machine(features[chosen], labels[chosen])
            weights = machine.dual_coef_[0].astype(features.dtype)
            scores = gaussian_kernel(features, vectors) @ weights + machine.intercept_
            inside = ~chosen & (signs * scores < 1 - machine.tol)
            if not inside.any():
                return machine, vectors
            chosen |= inside
        raise InputError(f"An SVM would need over {_LARGEST_PAIR:,} pictures. Lower --labels.")

    def predict(self, features: np.ndarray) -> np.ndarray:
        votes = np.zeros((len(features), len(self.classes)), int)
        for machine, vectors in self.machines:
            for start in range(0, len(features), _CHUNK):
                chunk = features[start : start + _CHUNK]
                # Only the support vectors' columns are ever read.
                kernel = np.zeros((len(chunk), machine.shape_fit_[0]))
                kernel[:, machine.support_] = gaussian_kernel(chunk, vectors)
                votes[start + np.arange(len(chunk)), machine.predict(kernel)] += 1
        return self.classes[votes.argmax(1)]
