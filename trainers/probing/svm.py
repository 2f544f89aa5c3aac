"""scikit-learn's SVM on a kernel that is computed by matrix products, many times faster."""

from collections.abc import Callable

import numpy as np
from sklearn.svm import SVC

from zoo import InputError

# The most examples whose whole kernel is held (1.6 GB), and that one machine may train on.
_LARGEST_KERNEL, _LARGEST_MACHINE = 20_000, 30_000
_FIRST_EXAMPLES, _CHUNK = 300, 4096

# The kernel between two lists of training examples.
_Kernel = Callable[[np.ndarray, np.ndarray], np.ndarray]


def gaussian_kernel(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """exp(-|x - y|^2) for every pair."""
    kernel = rows @ columns.T
    kernel *= 2
    kernel -= np.einsum("ij,ij->i", rows, rows)[:, None]
    kernel -= np.einsum("ij,ij->i", columns, columns)
    return np.exp(kernel, out=kernel)


class GaussianSVM:
    """Predicts as `OneVsRestClassifier(SVC(C=cost, gamma=1))` does.

    libsvm's own vote between pairs of classes is far worse where classes are many and small.
    """

    def __init__(self, cost: float) -> None:
        self.cost = cost

    def fit(self, features: np.ndarray, labels: np.ndarray) -> GaussianSVM:
        # Given one array twice, NumPy computes half the product and is slow to mirror it.
        held = len(labels) <= _LARGEST_KERNEL
        whole = gaussian_kernel(features, features.copy()) if held else None

        def kernel(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
            if whole is None:
                return gaussian_kernel(features[rows], features[columns])
            return whole[np.ix_(rows, columns)]

        self.classes = np.unique(labels)
        weights, self.intercepts = zip(
            *(self._machine(kernel, labels == each) for each in self.classes), strict=True
        )
        support = np.any(weights, axis=0)
        self.vectors, self.weights = features[support], np.transpose(weights)[support]
        return self

    def _machine(self, kernel: _Kernel, positive: np.ndarray) -> tuple[np.ndarray, float]:
        """Each example's weight, and the intercept.

        It trains on a few examples, and adds those inside the margin until all such are in.
        """
        signs, everyone = np.where(positive, 1, -1), np.arange(len(positive))
        chosen = np.concatenate([everyone[signs == sign][:_FIRST_EXAMPLES] for sign in (1, -1)])
        while len(chosen) <= _LARGEST_MACHINE:
            machine = SVC(C=self.cost, kernel="precomputed")
            machine.fit(kernel(chosen, chosen), signs[chosen])
            support, weights = chosen[machine.support_], np.zeros(len(signs), "float32")
            weights[support] = machine.dual_coef_[0]
            scores = [kernel(support, part).T @ weights[support] for part in _chunks(everyone)]
            margins = signs * (np.concatenate(scores) + machine.intercept_)
            inside = np.setdiff1d(everyone[margins < 1 - machine.tol], chosen)
            if not len(inside):
                return weights, machine.intercept_[0]
            worst = inside[np.argsort(margins[inside])[: len(chosen)]]
            chosen = np.concatenate([chosen, worst])
        raise InputError(f"An SVM would need over {_LARGEST_MACHINE:,} pictures. Lower --labels.")

    def decision_function(self, features: np.ndarray) -> np.ndarray:
        scores = [gaussian_kernel(part, self.vectors) @ self.weights for part in _chunks(features)]
        return np.concatenate(scores) + self.intercepts

    def predict(self, features: np.ndarray) -> np.ndarray:
        return self.classes[self.decision_function(features).argmax(1)]


def _chunks(array: np.ndarray) -> list[np.ndarray]:
    return [array[start : start + _CHUNK] for start in range(0, len(array), _CHUNK)]
