"""The memory and time of a step of `zoo.Layerwise`, beside plain `fit` and checkpointing.

    python -m benchmarks.local_memory [MODEL ...]

Each way of training has a process of its own, in float32 with SGD. Its memory is the peak resident
size, above the size that it had with only the model built. Its time is its quickest step.
"""

import itertools
import json
import resource
import subprocess
import sys
import time
from collections.abc import Iterator

import keras
import numpy as np
import tensorflow as tf

import zoo
from benchmarks import own_models
from benchmarks.common import record

# Each with the side of its pictures, and its batch.
MODELS = {
    "resnet50": (lambda side: own_models.application("ResNet50", side), 160, 96),
    "vit_tiny": (own_models.vision_transformer, 224, 64),
}
WAYS = [("fit", 1), ("checkpointing", 4), ("layerwise", 4), ("checkpointing", 8), ("layerwise", 8)]
STEPS = 4


class Checkpointed(keras.Model):
    """Recomputes every part but the last in the backward pass, at the cuts of `zoo.cut`."""

    def __init__(self, model: keras.Model, parts: int) -> None:
        super().__init__()
        self.parts = zoo.cut(model, parts)
        self.built = True

    def call(self, passed: tf.Tensor, training: bool = False) -> tf.Tensor:
        for part in self.parts[:-1]:
            passed = tf.recompute_grad(lambda x, part=part: part(x, training=training))(passed)
        return self.parts[-1](passed, training=training)


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure(name: str, way: str, parts: int) -> dict[str, float]:
    make, side, batch = MODELS[name]
    model, rng = make(side), np.random.default_rng(0)
    data = rng.random((batch, side, side, 3), "float32"), rng.integers(0, 10, batch)
    before = peak_megabytes()
    wrappers = {"checkpointing": Checkpointed, "layerwise": zoo.Layerwise}
    trained = wrappers[way](model, parts) if way in wrappers else model
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=name == "vit_tiny")
    trained.compile(keras.optimizers.SGD(1e-3), loss)

    def seconds() -> Iterator[float]:
        while True:
            started = time.perf_counter()
            trained.train_on_batch(*data)
            yield time.perf_counter() - started

    quickest = min(itertools.islice(seconds(), STEPS))
    return {"megabytes": peak_megabytes() - before, "seconds": quickest}


def main(names: list[str]) -> None:
    for name in names or MODELS:
        plain = None
        for way, parts in WAYS:
            command = [sys.executable, "-m", __spec__.name, "--one", name, way, str(parts)]
            found = json.loads(subprocess.check_output(command).splitlines()[-1])
            plain = plain or found
            shares = {"memory": found["megabytes"] / plain["megabytes"]}
            shares["time"] = found["seconds"] / plain["seconds"]
            row = {"model": name, "way": way, "parts": parts}
            record("local_memory", row | found | shares, key=list(row))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        print(json.dumps(measure(sys.argv[2], sys.argv[3], int(sys.argv[4]))))
    else:
        main(sys.argv[1:])
