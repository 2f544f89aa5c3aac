"""Reads that keep their rate on a network disk, where each one waits for milliseconds."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

# At 10 ms a read, this many feed 25,000 pictures a second.
_IN_FLIGHT = 256
# Handing a quicker read to a thread would cost more than it saves.
_SLOW_SECONDS = 1e-3

_POOL = ThreadPoolExecutor(_IN_FLIGHT, "read")


class Reads:
    """Calls a function on some items: in turn while that is quick, and otherwise all at once."""

    def __init__(self) -> None:
        self._slow = False

    def __call__[T](self, read: Callable[..., T], items: Sequence[object] | np.ndarray) -> list[T]:
        """Return the results in order."""

        def timed(item: object) -> tuple[T, float]:
            started, worked = time.perf_counter(), time.thread_time()
            result = read(item)
            return result, time.perf_counter() - started - (time.thread_time() - worked)

        found: list[T] = []
        while len(found) < len(items):
            some = items[len(found) : len(found) + (_IN_FLIGHT if self._slow else 4)]
            results, waits = zip(*(_POOL.map if self._slow else map)(timed, some), strict=True)
            found += results
            # By the least, since any one read may also have waited for another thread.
            self._slow = min(waits) > _SLOW_SECONDS
        return found
