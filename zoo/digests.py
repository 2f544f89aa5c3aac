"""Hashes that tell whether data or weights are still what they were."""

import hashlib

import numpy as np


def digest(*parts: object) -> str:
    """A short hash of arrays, and of other things by their `repr`."""
    hasher = hashlib.sha256()
    for part in parts:
        is_array = isinstance(part, np.ndarray)
        hasher.update(np.ascontiguousarray(part).data if is_array else ascii(part).encode())
    return hasher.hexdigest()[:32]
