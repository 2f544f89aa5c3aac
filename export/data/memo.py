"""Small results of a long pass over a data set, kept so that a restart need not repeat it."""

import contextlib
from collections.abc import Callable

import numpy as np
import platformdirs

from zoo import storage


def remembered(key: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
    """The array stored under `key` in the user's cache folder, computed if it is not there."""
    path = platformdirs.user_cache_path("layerwise") / f"{key}.npy"
    if path.is_file():
        return np.load(path, allow_pickle=False)
    array = compute()
    # A read-only home folder should cost time, not the run.
    with contextlib.suppress(OSError), storage.replacing(path, unique=True) as draft:
        np.save(draft, array)
    return array
