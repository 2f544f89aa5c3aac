"""The processor's rate on a large matrix product, by which its timings compare with another's.

python -m benchmarks.machine
"""

import tensorflow as tf

from benchmarks.common import best_seconds, processor_kind, record

SIDE = 2048

if __name__ == "__main__":
    for dtype in ("float32", "bfloat16"):
        matrix = tf.cast(tf.random.normal((SIDE, SIDE)), dtype)
        seconds = best_seconds(lambda matrix=matrix: matrix @ matrix, 20)
        row = {"dtype": dtype, "gflops": 2 * SIDE**3 / seconds / 1e9}
        record("machine", row | {"processor": processor_kind()}, key=["dtype"])
