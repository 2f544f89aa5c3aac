"""Small batches with oneDNN held to AVX2, beside the same weights in a plain Keras export.

    python -m benchmarks.avx2

On a processor with AVX-512 this imitates one without. It times the processor and not the clock,
so run it on one core: `taskset -c 0`.
"""

import os

os.environ |= {"TF_ENABLE_ONEDNN_OPTS": "1", "ONEDNN_MAX_CPU_ISA": "AVX2"}

import functools
import tempfile
import time
import timeit
from pathlib import Path

import zoo
from benchmarks.common import processor_kind, record
from benchmarks.inference import plain_keras
from benchmarks.trainer import noise
from export import publish
from export.session import served


def measure(scratch: Path) -> None:
    stack = zoo.load("cifar10_greedy")
    plain_keras(stack, stack.heads[-1]).export(scratch / "plain", verbose=False)
    version = publish.publish_layer(stack, stack.depth, scratch)
    with served(version) as ours, served(scratch / "plain") as theirs:
        for batch in (1, 2, 64):
            images = noise(batch, *stack.preprocessing.view.shape)
            calls = {
                "ours": functools.partial(ours, "pixels", images),
                "keras": functools.partial(theirs, "serving_default", images.astype("float32")),
            }
            rates = {
                name: batch / min(timeit.repeat(call, timer=time.process_time, repeat=8, number=1))
                for name, call in calls.items()
            }
            record("avx2", {"batch": batch, **rates, "processor": processor_kind()}, key=["batch"])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        measure(Path(folder))
