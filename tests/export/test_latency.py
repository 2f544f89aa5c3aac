"""Reads go side by side only where they wait."""

import threading
import time

from export.data.latency import Reads


def test_slow_reads_are_in_flight_together_and_keep_their_order():
    together = threading.Barrier(100, timeout=60)

    def read(number):
        time.sleep(0.002) if number < 4 else together.wait()
        return -number

    assert Reads()(read, range(104)) == [-number for number in range(104)]


def test_quick_reads_stay_in_the_callers_thread():
    assert set(Reads()(lambda _: threading.get_ident(), range(99))) == {threading.get_ident()}
