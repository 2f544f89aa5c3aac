"""Classes of very different sizes, and the weights that even them out."""

import numpy as np

# Classes are uneven once the largest has this many times the pictures of the smallest.
_UNEVEN = 1.5
_MOST_WEIGHT = 20


def is_uneven(labels: np.ndarray) -> bool:
    """Whether the classes differ so much in size that plain accuracy could mislead."""
    sizes = np.unique(labels, return_counts=True)[1]
    return bool(sizes.max() >= _UNEVEN * sizes.min())


def weights(labels: np.ndarray) -> np.ndarray:
    """Each example's weight, with a mean of 1, under which the classes count about equally.

    No example counts for more than `_MOST_WEIGHT` of the largest class's, or a class of a few
    pictures would crowd out the rest.
    """
    sizes = np.bincount(labels)[labels]
    found = np.minimum(sizes.max() / sizes, _MOST_WEIGHT)
    return found / found.mean()
