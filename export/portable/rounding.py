"""Rounding a kernel so that its errors cancel."""

import numpy as np


def balanced(kernel: np.ndarray, largest: int) -> np.ndarray:
    """Return a kernel (F, C, cells) on a grid of 2 `largest` + 1 values for each filter.

    A map's cells are like their neighbours and mostly positive, so the errors of rounding to the
    nearest value add up. As in SQuant (Guo et al., 2022), those nearest to a tie are rounded the
    other way, until the errors sum to under half a step in each window and in each filter.
    """
    steps = np.maximum(np.abs(kernel).max((1, 2), keepdims=True), 1e-20) / largest
    exact = kernel / steps
    totals = _keeping_sum(exact.sum(-1), np.round(exact.sum((1, 2))))
    return (_keeping_sum(exact, totals).clip(-largest, largest) * steps).astype(kernel.dtype)


def _keeping_sum(exact: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Whole numbers with these sums along the last axis, by the largest remainders."""
    floors = np.floor(exact)
    ranks = np.argsort(np.argsort(floors - exact, -1), -1)
    return floors + (ranks < (totals - floors.sum(-1))[..., None])
