"""Ridge regression at every strength, with each picture's answer had it been left out.

With Z the features in the eigenvectors of their weighted covariance, and s its eigenvalues, the
fit is H y for H = Z diag(1 / (s + strength)) Z'. Leaving out the rows g turns their residuals r
into (I - H[g, g])^-1 r, so one decomposition gives an exact cross-validation at every strength.
"""

import numpy as np
from scipy import linalg


class Ridge:
    """Minimises sum(weights * |features kernel + bias - targets|^2) + strength * |kernel|^2.

    Args:
        features: float32 (N, D).
        targets: (N, K).
        weights: (N,).
        identities: Rows with the same number are left out together.
    """

    def __init__(
        self, features: np.ndarray, targets: np.ndarray, weights: np.ndarray, identities: np.ndarray
    ) -> None:
        self._roots = np.sqrt(weights, dtype="float32")[:, None]
        shares = (weights / weights.sum()).astype("float32")
        self._means = shares @ features, shares @ targets
        self._rows = rows = (features - self._means[0]) * self._roots
        self._targets, centred = targets, np.float32(targets - self._means[1]) * self._roots
        wide = rows.shape[1] > len(rows)
        spectrum, vectors = linalg.eigh(rows @ rows.T if wide else rows.T @ rows, driver="evd")
        self._spectrum = np.maximum(spectrum, 0)
        self._rotated = vectors * np.sqrt(self._spectrum) if wide else rows @ vectors
        self._vectors, self._wide, self._centred = vectors, wide, centred
        self._moments = self._rotated.T @ centred
        self._squares, self._bias_basis = np.square(self._rotated), np.sqrt(shares)
        order = np.argsort(identities, kind="stable")
        groups = np.split(
            order, np.flatnonzero(identities[order][1:] != identities[order][:-1]) + 1
        )
        self._groups = [each for each in groups if len(each) > 1]

    def solution(self, strength: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the kernel (D, K) and the bias (K,)."""
        inverse = 1 / (self._spectrum[:, None] + np.float32(strength))
        if self._wide:
            kernel = self._rows.T @ (self._vectors @ (inverse * (self._vectors.T @ self._centred)))
        else:
            kernel = self._vectors @ (inverse * self._moments)
        return kernel, self._means[1] - self._means[0] @ kernel

    def left_out(self, strength: float) -> np.ndarray:
        """Return each row's prediction (N, K) by the solution on the rows of other identities."""
        inverse = 1 / (self._spectrum + np.float32(strength))
        residuals = self._centred - self._rotated @ (inverse[:, None] * self._moments)
        leverages = self._squares @ inverse + np.square(self._bias_basis)
        unseen = residuals / np.maximum(1 - leverages, 1e-6)[:, None]
        for group in self._groups:
            basis = np.column_stack(
                [self._rotated[group] * np.sqrt(inverse), self._bias_basis[group]]
            )
            unseen[group] = _unfitted(basis.astype(float), residuals[group])
        return self._targets - unseen / self._roots


def _unfitted(basis: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """(I - B B')^-1 r, by the smaller of that system and Woodbury's."""
    if len(basis) <= basis.shape[1]:
        return np.linalg.solve(np.eye(len(basis)) * (1 + 1e-6) - basis @ basis.T, residuals)
    inner = np.eye(basis.shape[1]) * (1 + 1e-6) - basis.T @ basis
    return residuals + basis @ np.linalg.solve(inner, basis.T @ residuals)
